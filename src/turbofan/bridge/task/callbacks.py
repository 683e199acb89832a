"""Callbacks, e-mail and listeners for a state that no task's process saw."""

from contextlib import suppress
from typing import Any

from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowException
from airflow.sdk.execution_time.context import set_current_context
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance, TaskRunnerMarker
from airflow.sdk.listener import get_listener_manager

from turbofan import clock
from turbofan.bridge import sdk
from turbofan.bridge.parse.describe import listeners
from turbofan.bridge.patches.airflow2 import dialect, queries, sla
from turbofan.bridge.patches.airflow2.context import resolve_last_success
from turbofan.bridge.patches.callback_failures import guarding, listed, name_of, report
from turbofan.bridge.sdk import DagRun, TaskInstanceState
from turbofan.bridge.task import deadlines, run_model
from turbofan.bridge.task.instance import log
from turbofan.protocol import control
from turbofan.protocol.callbacks import DEADLINE_MISSED, DEADLINE_UNKNOWN

# For each state: the task's callbacks, the listeners' event, and the flag that asks for e-mail.
_TASK_HOOKS = {
    "success": ("on_success_callback", "on_task_instance_success", None),
    "skipped": ("on_skipped_callback", "on_task_instance_skipped", None),
    "failed": ("on_failure_callback", "on_task_instance_failed", "email_on_failure"),
    "up_for_retry": ("on_retry_callback", "on_task_instance_failed", "email_on_retry"),
}
_RUN_CALLBACKS = {"success": "on_success_callback", "failed": "on_failure_callback"}


def of_task(ti: RuntimeTaskInstance, hooks: control.Hooks) -> None:
    callbacks, event, wants_email = _TASK_HOOKS[hooks.state]
    ti.state, ti.end_date = TaskInstanceState(hooks.state), clock.now()
    error = AirflowException(hooks.cause) if wants_email else None
    told = {"task_instance": ti, "error": error} if error else {"task_instance": ti}
    if hooks.is_mark:
        _tell_listeners(event, told | {"previous_state": None})
        return
    context = ti.get_template_context()
    context["exception"] = error
    resolve_last_success(ti, context)
    if dialect.is_old():
        ti.hostname = getattr(queries.stored(ti), "hostname", "")
    _call(callbacks, getattr(ti.task, callbacks), context)
    _tell_listeners(event, told | {"previous_state": TaskInstanceState.RUNNING})
    if wants_email and getattr(ti.task, wants_email):
        sdk.send_error_email(ti.task, ti, context, error, log)


def of_run(dag: DAG, ti: RuntimeTaskInstance | None, job: control.Job) -> None:
    assert job.hooks
    state, reason = job.hooks.state, job.hooks.cause
    run = DagRun.model_validate(job.grant.context["dag_run"])
    dialect.enter(dag)
    if state in (DEADLINE_MISSED, DEADLINE_UNKNOWN):
        deadlines.do(dag, job)
        return
    if state.startswith(sla.PREFIX):
        _report_sla_miss(dag, run, reason)
        return
    # As in Airflow, only listeners hear of a run that someone marked.
    if (callbacks := _RUN_CALLBACKS.get(state)) and not reason.startswith("marked as "):
        context: Any = {"dag": dag, "dag_run": run, "run_id": run.run_id}
        if ti:
            ti.state = None
            if dialect.is_old() and (stored := queries.stored(ti)):
                ti.state = stored.state and TaskInstanceState(stored.state)
                ti.start_date, ti.end_date = stored.start_date or ti.start_date, stored.end_date
                ti.hostname = stored.hostname
            context = ti.get_template_context()
            resolve_last_success(ti, context)
        context["reason"] = reason
        _call(callbacks, getattr(dag, callbacks), context)
    if listeners.wanted(event := f"on_dag_run_{state}"):
        # A listener may hand its work to a thread, and wait for that when it is told to stop.
        component = {"component": TaskRunnerMarker()}
        _tell_listeners("on_starting", component)
        message = "started" if state == "running" else reason
        _tell_listeners(event, {"dag_run": run_model.of(dag, job), "msg": message})
        _tell_listeners("before_stopping", component)


def _report_sla_miss(dag: DAG, run: Any, cause: str) -> None:
    log.warning(f"The run has missed an SLA, with these tasks {cause}")
    arguments = sla.miss(dag, run, cause)
    for callback in [*listed(dag.sla_miss_callback), sla.send_email]:
        try:
            with guarding(callback):
                callback(*arguments)
        except Exception as error:
            log.exception("Reporting the SLA miss failed")
            if callback is sla.send_email:
                report("email", "e-mail of an SLA miss", error)
            else:
                report("callback", f"sla_miss_callback {name_of(callback)}", error)


def _call(kind: str, callbacks: Any, context: Any) -> None:
    for callback in listed(callbacks):
        log.info(f"Running {kind}")
        try:
            with set_current_context(context), guarding(callback):
                callback(context)
        except Exception as error:
            log.exception(f"{kind} failed")
            report("callback", f"{kind} {name_of(callback)}", error)


def _tell_listeners(event: str, arguments: dict[str, Any]) -> None:
    # The SDK declares no run events, so such a hook exists only if some listener has it.
    if hook := getattr(get_listener_manager().hook, event, None):
        with suppress(Exception):  # `patches.callback_failures` has logged and reported it.
            hook(**arguments)
