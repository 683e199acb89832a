"""`TriggerDagRunOperator.execute` triggers the run, waits for it and returns, as in Airflow 2.

In Airflow 3 it raises an exception that asks the task runner to do all that. The exception ends
whatever called `execute`, with success, and the wait is outside `execution_timeout`. A retry there
also makes a second run while the first is still going. Here the scheduler notes which run a task
has made, and gives that one to its retry (`scheduler.sdk.operators`).
"""

import functools
import hashlib
import time
from typing import Any

from airflow.sdk import timezone
from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowSkipException,
    DagRunTriggerException,
)
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import GetDagRunState

from turbofan.bridge import sdk


def in_place(execute: Any) -> Any:
    @functools.wraps(execute)
    def trigger_and_wait(self: Any, context: Any, **options: Any) -> None:
        # Code that calls `execute` itself may pass any part of a context, or none.
        context = context or {}
        is_own_task = context.get("task") is self
        identity = _identity(self, context["ti"]) if is_own_task else None
        try:
            execute(self, context, **options)
        except DagRunTriggerException as raised:
            request = raised
        else:
            return
        self.trigger_run_id = run_id = _trigger(request, identity)
        if ti := context.get("ti") or context.get("task_instance"):
            ti.xcom_push(key="trigger_run_id", value=run_id)
        if not request.wait_for_completion:
            return
        # A task that only calls this operator could not be resumed in the middle of its code.
        if request.deferrable and is_own_task:
            _defer(self, request, run_id)
        _wait(self, request, run_id)

    return trigger_and_wait


def _identity(operator: Any, ti: Any) -> str:
    """What was asked for, before the operator makes up an id and a date. An item has its index."""
    date = operator.logical_date if sdk.is_arg_set(operator.logical_date) else "unset"
    asked = ti.map_index, operator.trigger_dag_id, operator.trigger_run_id, date, operator.conf
    return hashlib.sha256(repr(asked).encode()).hexdigest()[:32]


def _trigger(request: DagRunTriggerException, identity: str | None) -> str:
    comms: Any = task_runner.SUPERVISOR_COMMS
    reply = comms.send(
        {
            "type": "TriggerDagRunOnce",
            "dag_id": request.trigger_dag_id,
            "run_id": request.dag_run_id,
            "logical_date": _plain(request.logical_date),
            "run_after": _plain(request.run_after),
            "conf": request.conf,
            "reset_dag_run": request.reset_dag_run,
            "note": request.note,
            "identity": identity,
            "failed_states": request.failed_states if request.wait_for_completion else [],
        }
    )
    if reply["run_id"] is not None:
        return str(reply["run_id"])
    problem = (
        f"DAG {request.trigger_dag_id!r} already has a run {request.dag_run_id!r}, "
        "or one with that logical date."
    )
    if request.skip_when_already_exists:
        raise AirflowSkipException(problem)
    raise AirflowFailException(f"{problem} Set reset_dag_run or skip_when_already_exists.")


def _plain(moment: Any) -> str | None:
    return None if moment is None else timezone.coerce_datetime(moment).isoformat()


def _defer(operator: Any, request: DagRunTriggerException, run_id: str) -> None:
    from airflow.providers.standard.triggers.external_task import DagStateTrigger

    states: Any = [*request.allowed_states, *request.failed_states]
    trigger = DagStateTrigger(
        dag_id=request.trigger_dag_id,
        states=states,
        execution_dates=None,
        run_ids=[run_id],
        poll_interval=request.poke_interval,
    )
    operator.defer(trigger=trigger, method_name="execute_complete")


def _wait(operator: Any, request: DagRunTriggerException, run_id: str) -> None:
    comms: Any = task_runner.SUPERVISOR_COMMS
    dag_id = request.trigger_dag_id
    while True:
        operator.log.info("Waiting for run %r of DAG %r.", run_id, dag_id)
        time.sleep(request.poke_interval)
        state = comms.send(GetDagRunState(dag_id=dag_id, run_id=run_id)).state
        if state in request.failed_states:
            raise AirflowException(f"Run {run_id!r} of DAG {dag_id!r} is {state.value}.")
        if state in request.allowed_states:
            return
