"""`execution_timeout` holds whatever the task is doing, and also while it is deferred.

The SDK raises an exception from an alarm signal, which a task in native code never sees, and which
a task that waits for threads or a subprocess on its way out survives. So the worker is told the
limit too, and kills a process that overruns it.

Airflow 3 starts the clock anew after each deferral, and leaves it out in between. Here, as in
Airflow 2, it runs from the start of the try.
"""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from airflow.sdk.bases.operator import TRIGGER_FAIL_REPR
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowTaskTimeout, TaskDeferred
from airflow.sdk.execution_time import task_runner

from turbofan import clock
from turbofan.bridge import sdk
from turbofan.bridge.patches.runner import supervision_of

_INSTANT = timedelta(microseconds=1)


def set_limit(seconds: float | None, cause: str = "") -> None:
    """Have the worker kill this process that long from now. It replaces any earlier limit."""
    comms: Any = task_runner.SUPERVISOR_COMMS
    comms.send({"type": "SetTimeLimit", "seconds": seconds, "cause": cause})


def enforcing(run: Any) -> Any:
    @functools.wraps(run)
    def run_within_limit(context: Any, execute: Callable[..., Any], task: Any) -> Any:
        timeout, ti = task.execution_timeout, context["ti"]
        if not timeout or not supervision_of(ti):
            return run(context, execute, task)
        cause = f"it timed out after {timeout.total_seconds():g} s (execution_timeout)"

        def execute_in_time(context: Any) -> Any:
            task.execution_timeout = timeout
            try:
                return execute(context=context)
            except TaskDeferred as deferred:
                deferred.timeout = _shorter(deferred.timeout, _left(ti, timeout))
                raise
            except AirflowTaskTimeout:
                # The task has given way. Its `on_kill` comes next, and may have a job to cancel.
                set_limit(cleanup_s, f"{cause}, and its on_kill did not return")
                raise

        allowed, cleanup_s = _allowed(ti, task), conf.getfloat("core", "killed_task_cleanup_time")
        set_limit(allowed.total_seconds() if allowed > timedelta(0) else cleanup_s, cause)
        # The SDK reads its limit from the task, and takes zero for none.
        task.execution_timeout = allowed or -_INSTANT
        try:
            return run(context, execute_in_time, task)
        except AirflowTaskTimeout as error:
            error.args = error.args or (f"The task was deferred, and {cause}.",)
            raise
        finally:
            task.execution_timeout = timeout
            set_limit(None)

    return run_within_limit


def _allowed(ti: Any, task: Any) -> timedelta:
    """How long this attempt may take."""
    timeout: timedelta = task.execution_timeout
    method = sdk.run_context(ti).next_method
    # Such a sensor makes a skip of any timeout, as it does when it pokes.
    skips = getattr(task, "soft_fail", False) or getattr(task, "never_fail", False)
    # The wait for a person's answer has this limit of its own.
    asks = getattr(task, "response_timeout", None)
    if not method or asks or (method == TRIGGER_FAIL_REPR and skips):
        return timeout
    return _left(ti, timeout)


def _left(ti: Any, timeout: timedelta) -> timedelta:
    left: timedelta = timeout - (clock.now() - ti.start_date)
    return left


def _shorter(own: timedelta | float | None, left: timedelta) -> timedelta:
    if isinstance(own, int | float):
        own = timedelta(seconds=own)
    left = max(left, _INSTANT)
    return left if own is None else min(own, left)
