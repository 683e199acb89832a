"""Changes to the SDK's task runner: where Turbofan steps in, and what it spares each task.

A task's return value is stored in the same commit as its success, which saves a round trip to the
scheduler. So its XCom is not sent by itself, but kept in the task instance's `Supervision` and
added to the report of the success.
"""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from airflow.sdk.bases.operator import BaseOperator
from airflow.sdk.bases.xcom import BaseXCom
from airflow.sdk.configuration import conf
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import SetXCom
from airflow.sdk.execution_time.xcom import XCom

from turbofan.protocol import control

_SUPERVISION = "turbofan_supervision"
_PER_TASK_SETTINGS = {
    (section, key): f"AIRFLOW__{section}__{key}".upper()
    for section, key in (
        ("core", "dag_run_conf_overrides_params"),
        ("core", "default_impersonation"),
        ("core", "hostname_callable"),
        ("core", "max_templated_field_length"),
        ("metrics", "legacy_names_on"),
        ("metrics", "otel_on"),
        ("metrics", "statsd_datadog_enabled"),
        ("metrics", "statsd_on"),
        ("state_store", "clear_on_success"),
        ("traces", "task_runner_flush_timeout_milliseconds"),
    )
}


@dataclass(slots=True)
class Supervision:
    """Turbofan's part in one attempt. A task instance without one runs as it does on Airflow."""

    on_prepare: Callable[[Any], None]
    """Called just after the runner has installed its SIGTERM handler, so as to replace it."""
    on_execute: Callable[[Any], None]
    """Called just before the task's own code, which is where its start-up time ends."""
    is_returning: bool = False
    """While the runner pushes the return value, which the task and its callbacks may push too."""
    result: dict[str, Any] | None = None
    """The `SetXCom` of the return value."""

    def attach(self, ti: Any) -> None:
        ti.__pydantic_private__[_SUPERVISION] = self


def supervision_of(ti: Any) -> Supervision | None:
    found: Supervision | None = getattr(ti, "__pydantic_private__", {}).get(_SUPERVISION)
    return found


def announcing_preparation(prepare: Any) -> Any:
    @functools.wraps(prepare)
    def announce(ti: Any, log: Any, context: Any) -> Any:
        if supervision := supervision_of(ti):
            supervision.on_prepare(ti)
        return prepare(ti, log, context)

    return announce


def announcing_execution(execute: Any) -> Any:
    @functools.wraps(execute)
    def announce(context: Any, ti: Any, log: Any) -> Any:
        if supervision := supervision_of(ti):
            supervision.on_execute(ti)
        return execute(context=context, ti=ti, log=log)

    return announce


def passing_result_on(run: Any) -> Any:
    """The runner gives the result to a `post_execute=` argument, but not to a subclass's method."""

    @functools.wraps(run)
    def run_and_bind(context: Any, execute: Any, task: Any) -> Any:
        result = run(context, execute, task)
        if method := own_post_execute(task, result):
            task.post_execute = method  # The task is this attempt's own copy.
        return result

    return run_and_bind


def own_post_execute(operator: Any, result: Any) -> Callable[[Any], Any] | None:
    """The method, if it is overridden, with the result filled in if it takes one."""
    method: Callable[..., Any] = operator.post_execute
    if getattr(method, "__func__", None) is BaseOperator.post_execute:
        return None
    for parameter in list(inspect.signature(method).parameters.values())[1:]:
        if parameter.name == "result" or parameter.kind is parameter.VAR_KEYWORD:
            return functools.partial(method, result=result)
    return method


def noting_return(push_result: Any) -> Any:
    @functools.wraps(push_result)
    def note(result: Any, ti: Any, log: Any) -> None:
        if not (supervision := supervision_of(ti)):
            push_result(result, ti, log)
            return
        supervision.is_returning = True
        try:
            push_result(result, ti, log)
        finally:
            supervision.is_returning = False

    return note


def keeping_result(push: Any) -> Any:
    @functools.wraps(push)
    def push_or_keep(ti: Any, key: str, value: Any, *, mapped_length: int | None = None) -> None:
        supervision = supervision_of(ti) if key == BaseXCom.XCOM_RETURN_KEY else None
        if not (supervision and supervision.is_returning and _result_can_wait()):
            push(ti, key, value, mapped_length=mapped_length)
            return
        owner = {name: getattr(ti, name) for name in ("dag_id", "task_id", "run_id", "map_index")}
        stored: Any = XCom.serialize_value(value=value, key=key, **owner)
        request = SetXCom(
            key=key,
            value=stored,
            dag_result=ti.task.returns_dag_result,
            mapped_length=mapped_length,
            **owner,
        )
        supervision.result = dict(request)  # `model_dump` would walk the whole value once more.

    return push_or_keep


def _result_can_wait() -> bool:
    has_own_set = inspect.getattr_static(XCom, "set") is not vars(BaseXCom)["set"]
    # With this setting the runner clears the task's state before it knows that the success stands.
    return not has_own_set and not conf.getboolean("state_store", "clear_on_success")


def sending_result(run_task: Any) -> Any:
    @functools.wraps(run_task)
    def run_and_send(ti: Any, context: Any, log: Any) -> tuple[Any, Any, BaseException | None]:
        state, report, error = run_task(ti, context, log)
        if not (supervision := supervision_of(ti)) or not (result := supervision.result):
            return state, report, error
        supervision.result = None
        comms: Any = task_runner.SUPERVISOR_COMMS
        if state != "success":
            comms.send(result)
            return state, report, error
        # If this is refused, the runner fails the task with the refusal.
        comms.send(report.model_dump() | {control.RESULT_FIELD: result})
        return state, None, None

    return run_and_send


def cached(type_adapter: Any) -> Any:
    """The runner builds an adapter for each rendered field: half of a small task's time."""
    return functools.cache(type_adapter)


def remembering_settings(get: Callable[..., Any]) -> Any:
    """Each look-up searches several layers of defaults, and the runner makes eight for a task."""
    known: dict[tuple[Any, ...], Any] = {}

    @functools.wraps(get)
    def look_up(section: str, key: str, *args: Any, **kwargs: Any) -> Any:
        variable = _PER_TASK_SETTINGS.get((section, key))
        if not variable or args:
            return get(section, key, *args, **kwargs)
        question = (variable, os.environ.get(variable), *kwargs.items())
        if question not in known:
            known[question] = get(section, key, **kwargs)
        return known[question]

    return look_up
