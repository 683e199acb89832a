"""`TaskGroup(pool=..., pool_slots=...)`, and the same on `@task_group`.

The two move into the group's `default_args`. Airflow's own rules then give the precedence: a
task's argument, the nearest group, the groups around it, the DAG.
"""

import functools
import importlib
import inspect
from typing import Any

from airflow.sdk.definitions.taskgroup import MappedTaskGroup, TaskGroup

OPTIONS = ("pool", "pool_slots")


def apply() -> None:
    # attrs writes a separate `__init__` for each class.
    _accept_pools(TaskGroup)
    _accept_pools(MappedTaskGroup)
    # `@task_group` checks its arguments against a signature that it took at import.
    decorator: Any = importlib.import_module("airflow.sdk.definitions.decorators.task_group")
    decorator.task_group_sig = inspect.signature(TaskGroup.__init__)


def _accept_pools(group_class: Any) -> None:
    init = group_class.__init__

    @functools.wraps(init)
    def __init__(self: TaskGroup, *args: Any, **kwargs: Any) -> None:
        given = {name: value for name in OPTIONS if (value := kwargs.pop(name, None)) is not None}
        if given:
            _check(args[0] if args else kwargs.get("group_id"), **given)
            kwargs["default_args"] = {**(kwargs.get("default_args") or {}), **given}
        init(self, *args, **kwargs)

    signature = inspect.signature(init)
    added = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None) for n in OPTIONS]
    vars(__init__)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), *added]
    )
    group_class.__init__ = __init__


def _check(group_id: object, pool: object = "default_pool", pool_slots: object = 1) -> None:
    if not isinstance(pool, str) or not pool:
        raise ValueError(f"Task group {group_id!r}: pool must be a pool's name, not {pool!r}.")
    if type(pool_slots) is not int or pool_slots < 1:
        raise ValueError(
            f"Task group {group_id!r}: pool_slots must be a whole number of at least 1, "
            f"not {pool_slots!r}."
        )
