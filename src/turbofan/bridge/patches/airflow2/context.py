"""`execution_date` and its family, in templates, contexts and the parameters of callables.

These are ordinary names in Airflow 3, so a DAG's own macro, argument or default wins over them.
"""

import functools
import inspect
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any

from airflow.configuration import conf
from airflow.sdk import timezone
from lazy_object_proxy import Proxy

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2 import dialect, queries
from turbofan.bridge.patches.airflow2.table import CONTEXT_KEYS
from turbofan.bridge.timetables import simple_timetable

_added: dict[str, Any] = {}
"""What the latest context got, to tell it from a task's own arguments of the same names."""
_last_successes: dict[Any, dict[str, Any]] = {}
"""For the id of the latest task that `resolve_last_success` was called for, what it found."""
_OF_LAST_SUCCESS = [
    f"prev_{name}_success"
    for name in ("data_interval_start", "data_interval_end", "start_date", "end_date")
]


def with_old_keys(get_context: Any) -> Any:
    @functools.wraps(get_context)
    def get_template_context(self: Any) -> Any:
        context = get_context(self)
        if "dag_run" in context and "triggering_dataset_events" not in context:
            dialect.enter(context["dag"])
            macros = context["dag"].user_defined_macros or {}
            _added.clear()
            _added.update({k: v for k, v in _old_keys(self, context).items() if k not in macros})
            context.update(_added)
        # The SDK puts its proxies back at every call.
        context.update(_last_successes.get(self.id, ()))
        return context

    return get_template_context


def resolve_last_success(ti: Any, context: Any) -> None:
    """Airflow 3 has proxies for these dates, so `is None` would be false in a DAG's first run."""
    _last_successes.clear()
    if dialect.is_old():
        found = {name: context[name].__wrapped__ for name in _OF_LAST_SUCCESS if name in context}
        if not any(found.values()) and (name := "prev_execution_date_success") in _added:
            found[name] = _added[name] = None
        _last_successes[ti.id] = found
        context.update(found)


def filling_old_parameters(class_method: Any) -> Any:
    determine = class_method.__func__

    def determine_for(cls: Any, func: Any, args: Collection[Any], kwargs: Mapping[str, Any]) -> Any:
        if _names_old_keys(func):
            kwargs = _for_callable(func, len(args), kwargs)
        return determine(cls, func, args, kwargs)

    return classmethod(determine_for)


def with_execution_date(variables_of: Any) -> Any:
    """A shell script that reads the old variable would otherwise get an empty date."""

    @functools.wraps(variables_of)
    def with_old_name(*args: Any, **kwargs: Any) -> Any:
        variables = variables_of(*args, **kwargs)
        if date := variables.get("AIRFLOW_CTX_LOGICAL_DATE"):
            variables["AIRFLOW_CTX_EXECUTION_DATE"] = date
        return variables

    return with_old_name


def with_old_base_url(get: Any) -> Any:
    """Alerts build their links from this setting, which has no default in Airflow 3."""

    @functools.wraps(get)
    def look_up(section: str, key: str, *args: Any, **kwargs: Any) -> Any:
        if (section.lower(), key.lower()) == ("webserver", "base_url"):
            kwargs.setdefault("fallback", "http://localhost:8080")
        return get(section, key, *args, **kwargs)

    return look_up


def _old_keys(ti: Any, context: Mapping[str, Any]) -> dict[str, Any]:
    run = queries.with_old_type(context["dag_run"])
    events: dict[str, list[Any]] = defaultdict(list)
    for event in run.consumed_asset_events:
        events[event.asset.uri].append(queries.DatasetEvent.model_construct(**dict(event)))
    keys: dict[str, Any] = {"triggering_dataset_events": events}
    if dialect.is_old():
        keys |= {"conf": conf, "test_mode": os.environ.get("AIRFLOW_TEST_MODE") == "True"}
    if (date := context.get("logical_date")) is None:
        return keys
    keys["execution_date"] = date
    keys["prev_execution_date_success"] = Proxy(lambda: _last_success(ti))
    keys |= _days("yesterday", date - timedelta(days=1))
    keys |= _days("tomorrow", date + timedelta(days=1))
    start, end = context["data_interval_start"], context["data_interval_end"]
    if dialect.is_old() and not run.external_trigger:
        dag = context["dag"]
        following = dag.next_dagrun_info(dag.get_run_data_interval(run), restricted=False)
        keys |= _neighbour("prev", dag.previous_schedule(date))
        return keys | _neighbour("next", following and following.logical_date)
    if run.run_type not in ("scheduled", "backfill"):
        return keys | _neighbour("prev", date) | _neighbour("next", date)

    @functools.cache
    def neighbours() -> dict[str, Any]:
        before, after = _neighbouring_dates(context["dag"], date, end)
        return _neighbour("prev", before) | _neighbour("next", after)

    # A schedule without intervals is Airflow 3's, whose tasks should not pay for these.
    if start != end:
        return keys | neighbours()
    lazy = [*_neighbour("prev", None), *_neighbour("next", None)]
    return keys | {key: Proxy(lambda key=key: neighbours()[key]) for key in lazy}


def _neighbouring_dates(dag: Any, date: Any, interval_end: Any) -> tuple[Any, Any]:
    simple = simple_timetable(dag.timetable)
    if simple and (times := sdk.times_around(simple.timetable, date)):
        return times
    return None, interval_end if interval_end != date else None


def _neighbour(side: str, date: Any) -> dict[str, Any]:
    return {f"{side}_execution_date": date, **_days(side, date)}


def _days(prefix: str, date: Any) -> dict[str, str | None]:
    day = date and f"{date.year:04}-{date.month:02}-{date.day:02}"
    return {f"{prefix}_ds": day, f"{prefix}_ds_nodash": day and day.replace("-", "")}


def _last_success(ti: Any) -> Any:
    run = ti.get_previous_dagrun(state="success")
    return run and timezone.coerce_datetime(run.logical_date)


def _names_old_keys(function: Callable[..., Any]) -> bool:
    """Cheap for a plain function, since a stream asks for every item."""
    if code := getattr(inspect.unwrap(function), "__code__", None):
        return not CONTEXT_KEYS.isdisjoint(code.co_varnames)
    return not CONTEXT_KEYS.isdisjoint(inspect.signature(function).parameters)


def _for_callable(function: Any, positional: int, context: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(context)
    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if name not in _added or name not in result or result[name] is not _added[name]:
            continue
        is_given = index < positional and parameter.kind is not parameter.KEYWORD_ONLY
        has_own_default = parameter.default is not None and parameter.default is not parameter.empty
        if is_given or has_own_default:
            del result[name]
        elif isinstance(result[name], Proxy):
            result[name] = result[name].__wrapped__
    return result


def allowing_old_parameters(init: Any) -> Any:
    """`@task` checks that a call gives every parameter, but for the context keys that it knows."""

    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        function = kwargs.get("python_callable")
        if not callable(function) or not _names_old_keys(function):
            init(self, *args, **kwargs)
            return
        positional, given = len(kwargs.get("op_args") or ()), kwargs.get("op_kwargs") or {}
        placeholders = {
            name: None
            for index, (name, parameter) in enumerate(
                inspect.signature(function).parameters.items()
            )
            if name in CONTEXT_KEYS
            and (index >= positional or parameter.kind is parameter.KEYWORD_ONLY)
        }
        init(self, *args, **{**kwargs, "op_kwargs": {**placeholders, **given}})
        self.op_kwargs = given

    __init__.__wrapped__ = init.__wrapped__
    return __init__
