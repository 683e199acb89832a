"""Airflow 2's arguments of DAGs and operators."""

import functools
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from dateutil.relativedelta import relativedelta

from turbofan.bridge.patches.airflow2 import table

Renames = Mapping[str, str | None]


def of_group(init: Any) -> Any:
    return _translating(_with_new_defaults, init)


def of_task(init: Any) -> Any:
    return _translating(lambda kwargs: _for_task(_with_new_defaults(kwargs)), init)


def _of_operator(renames: Renames, init: Any) -> Any:
    return _translating(functools.partial(_renamed, renames), init)


OF_OPERATORS = {
    f"{path}.__init__": functools.partial(_of_operator, renames)
    for path, renames in table.OPERATOR_ARGUMENTS.items()
}
"""A wrapper for each operator class that has renamed arguments of its own."""


def _translating(translate: Callable[[dict[str, Any]], dict[str, Any]], init: Any) -> Any:
    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **translate(kwargs))

    # An operator finds out that its outermost `__init__` has ended by comparing with this.
    __init__.__wrapped__ = getattr(init, "__wrapped__", init)
    return __init__


def of_dag(init: Any) -> Any:
    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **_renamed(table.DAG_ARGUMENTS, _with_new_defaults(kwargs)))
        if kwargs.get("schedule_interval") is not None:
            _use_data_intervals(self)

    return __init__


def _use_data_intervals(dag: Any) -> None:
    """In Airflow 2 a run starts when its interval ends. Without this `ds` would move by one."""
    from airflow.sdk import CronDataIntervalTimetable, DeltaDataIntervalTimetable

    if isinstance(dag.schedule, timedelta | relativedelta):
        dag.timetable = DeltaDataIntervalTimetable(dag.schedule)
    elif isinstance(dag.schedule, str) and dag.schedule not in ("@once", "@continuous"):
        dag.timetable = CronDataIntervalTimetable(dag.schedule, dag.timezone)


def _with_new_defaults(kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = kwargs.get("default_args")
    if isinstance(defaults, dict) and (translated := _for_task(defaults)) is not defaults:
        return {**kwargs, "default_args": translated}
    return kwargs


def _for_task(arguments: dict[str, Any]) -> dict[str, Any]:
    rule = arguments.get("trigger_rule")
    if isinstance(rule, str) and rule in table.TRIGGER_RULES:
        arguments = {**arguments, "trigger_rule": table.TRIGGER_RULES[rule]}
    return _renamed(table.TASK_ARGUMENTS, arguments)


def _renamed(renames: Renames, arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments.keys().isdisjoint(renames):
        return arguments
    result = {name: value for name, value in arguments.items() if name not in renames}
    for old, new in renames.items():
        if new is None or arguments.get(old) is None:
            continue
        if result.get(new) not in (None, arguments[old]):
            raise TypeError(f"{old}= is Airflow 2's name for {new}=. Give only one of them.")
        result[new] = arguments[old]
    return result
