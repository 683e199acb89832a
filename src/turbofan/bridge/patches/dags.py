"""`DAG`: `max_active_runs` in `default_args`, the line that made each task, and a cheap hash."""

import functools
import os
import sys
from typing import Any

from airflow.sdk import DAG

from turbofan.bridge.parse import origins
from turbofan.bridge.parse.origins import Origin
from turbofan.settings import AirflowConfig

DEFAULT_MAX_ACTIVE_RUNS = 16


def origin_of(dag: DAG, task_id: str | None = None) -> Origin:
    """Where the user's code made this DAG, or one of its tasks."""
    known: dict[str | None, Origin] = vars(dag).get("_turbofan_origins", {})
    origin = known.get(task_id, known.get(None))
    return origin if origin and origin.file else Origin(dag.fileloc)


def apply() -> None:
    config = AirflowConfig(os.environ)
    init, add_task = DAG.__init__, DAG.add_task

    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("max_active_runs") is None:
            kwargs["max_active_runs"] = _max_active_runs(kwargs.get("default_args"), config)
        self._turbofan_origins = {None: origins.caller()}
        init(self, *args, **kwargs)
        # Airflow takes the file of the frame that called `__init__`, which is now this one.
        self.fileloc = sys._getframe(1).f_code.co_filename

    @functools.wraps(add_task)
    def add_task_with_origin(self: Any, task: Any) -> None:
        add_task(self, task)
        vars(self).setdefault("_turbofan_origins", {})[task.task_id] = origins.caller()

    # Airflow hashes a DAG for every `>>`, and its hash reads every task id, which makes building
    # a DAG quadratic. Equal DAGs have equal ids, so the id alone is a valid hash.
    def __hash__(self: DAG) -> int:
        return hash(self.dag_id)

    patched: Any = DAG
    patched.__init__ = __init__
    patched.add_task = add_task_with_origin
    patched.__hash__ = __hash__


def _max_active_runs(default_args: object, config: AirflowConfig) -> object:
    if isinstance(default_args, dict) and default_args.get("max_active_runs") is not None:
        return default_args["max_active_runs"]
    fallback = config.integer("core", "max_active_runs", DEFAULT_MAX_ACTIVE_RUNS)
    return config.integer("core", "max_active_runs_per_dag", fallback)
