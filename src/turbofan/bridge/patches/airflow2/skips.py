"""In Airflow 2 a task goes on after it has skipped others, so a branch's choice is its result.

Airflow 3 ends the task with an exception there.
"""

import functools
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import DownstreamTasksSkipped
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import SkipDownstreamTasks

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2 import dialect


def going_on(set_skipped: Any) -> Any:
    @functools.wraps(set_skipped)
    def set_skipped_and_go_on(*args: Any, **kwargs: Any) -> None:
        try:
            set_skipped(*args, **kwargs)
        except DownstreamTasksSkipped as skipped:
            if not dialect.is_old():
                raise
            task_runner.SUPERVISOR_COMMS.send(SkipDownstreamTasks(tasks=list(skipped.tasks)))

    return staticmethod(set_skipped_and_go_on)


def taking_a_run(skip: Any) -> Any:
    """Airflow 2's `skip` starts with the run and its date, where Airflow 3's has the instance."""

    def skip_in_run(
        self: Any, dag_run: Any, execution_date: Any, tasks: Any, map_index: int = -1
    ) -> None:
        skip(self, get_current_context()["ti"], tasks)

    @functools.wraps(skip)
    def either(self: Any, *args: Any, **kwargs: Any) -> None:
        is_old = "dag_run" in kwargs or (args and isinstance(args[0], sdk.DagRun))
        (skip_in_run if is_old else skip)(self, *args, **kwargs)

    return either
