"""`TaskGroup(pool=..., pool_slots=...)`, and the same on `@task_group`.

The two move into the group's `default_args`. Airflow's own rules then give the precedence: a
task's argument, the nearest group, the groups around it, the DAG.
"""

import functools
import inspect
from typing import Any

from airflow.sdk.definitions.taskgroup import TaskGroup

OPTIONS = ("pool", "pool_slots")


def current_signature(_: inspect.Signature) -> inspect.Signature:
    """`@task_group` checks its arguments against a signature that it took at import."""
    return inspect.signature(TaskGroup.__init__)


def with_pool(init: Any) -> Any:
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
    return __init__


def _check(group_id: object, pool: object = "default_pool", pool_slots: object = 1) -> None:
    if not isinstance(pool, str) or not pool:
        raise ValueError(f"Task group {group_id!r}: pool must be a pool's name, not {pool!r}.")
    if type(pool_slots) is not int or pool_slots < 1:
        raise ValueError(
            f"Task group {group_id!r}: pool_slots must be a whole number of at least 1, "
            f"not {pool_slots!r}."
        )
