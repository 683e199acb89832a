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
_ORIGINS = "_turbofan_origins"


def origin_of(dag: DAG, task_id: str | None = None) -> Origin:
    """Where the user's code made this DAG, or one of its tasks."""
    known: dict[str | None, Origin] = vars(dag).get(_ORIGINS, {})
    origin = known.get(task_id, known.get(None))
    return origin if origin and origin.file else Origin(dag.fileloc)


def with_limit_and_origin(init: Any) -> Any:
    """This must be the outermost wrapper, since it looks at its caller."""
    config = AirflowConfig(os.environ)

    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("max_active_runs") is None:
            kwargs["max_active_runs"] = _max_active_runs(kwargs.get("default_args"), config)
        vars(self)[_ORIGINS] = {None: origins.caller()}
        init(self, *args, **kwargs)
        # Airflow takes the file of the frame that called `__init__`, which is now this one.
        self.fileloc = sys._getframe(1).f_code.co_filename

    return __init__


def noting_origin(add_task: Any) -> Any:
    @functools.wraps(add_task)
    def add_task_with_origin(self: Any, task: Any) -> None:
        add_task(self, task)
        vars(self).setdefault(_ORIGINS, {})[task.task_id] = origins.caller()

    return add_task_with_origin


def by_id(_: Any) -> Any:
    """Equal DAGs have equal ids, so the id alone is a valid hash.

    Airflow hashes a DAG for every `>>`, and its own hash reads every task id, which makes building
    a DAG quadratic.
    """
    return lambda dag: hash(dag.dag_id)


def noting_parsing_context(make: Any) -> Any:
    """A file that asks which task it is being parsed for may leave the other tasks out.

    `get_parsing_context` is bound in many places, but each call makes an `AirflowParsingContext`.
    """

    def make_and_note(*args: Any, **kwargs: Any) -> Any:
        sys.audit("turbofan.parsing_context")  # `bridge.parse.watch` listens.
        return make(*args, **kwargs)

    return make_and_note


def _max_active_runs(default_args: object, config: AirflowConfig) -> object:
    if isinstance(default_args, dict) and default_args.get("max_active_runs") is not None:
        return default_args["max_active_runs"]
    fallback = config.integer("core", "max_active_runs", DEFAULT_MAX_ACTIVE_RUNS)
    return config.integer("core", "max_active_runs_per_dag", fallback)
