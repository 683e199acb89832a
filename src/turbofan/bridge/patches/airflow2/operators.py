"""What a cluster policy, a helper or a test reads from a task in Airflow 2.

Airflow 3 makes a list of every callback. Then `task.on_failure_callback is None` is never true, and
a policy that gives such tasks the team's alert gives it to none.
"""

import functools
from typing import Any

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2 import dialect

CALLBACKS = tuple(
    f"on_{event}_callback" for event in ("execute", "failure", "retry", "skipped", "success")
)


def keeping_callbacks_as_given(init: Any) -> Any:
    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if dialect.is_old():
            given = sdk.init_arguments(self)
            vars(self).update({name: given.get(name) for name in CALLBACKS})

    # An operator finds out that its outermost `__init__` has ended by comparing with this.
    __init__.__wrapped__ = init.__wrapped__
    return __init__


def unlisting_callback(listed: property) -> property:
    """For a mapped task, which no longer knows whether one callback was given in a list."""

    def get(task: Any) -> Any:
        found = listed.__get__(task)
        if not isinstance(found, list) or len(found) > 1 or not dialect.is_old():
            return found
        return found[0] if found else None

    return listed.getter(get)


class _GivenSla:
    """Airflow 3 takes the argument, and keeps no attribute for it. An assignment wins over this."""

    def __get__(self, task: Any, owner: type) -> Any:
        if task is None:
            return None
        return (task.partial_kwargs if task.is_mapped else sdk.init_arguments(task)).get("sla")


def with_sla(operator_class: Any) -> Any:
    operator_class.sla = _GivenSla()
    return operator_class
