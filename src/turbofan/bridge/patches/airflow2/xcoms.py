"""`xcom_pull` as in Airflow 2: it searches all the tasks of a run, and leaves out what is missing.
`XCom.get_one` and `get_many` search in the same way.

The scheduler says where there are values. Each is then read as any other XCom is, so that custom
backends and streams work.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow.sdk import timezone
from airflow.sdk.execution_time import xcom
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2 import dialect
from turbofan.bridge.patches.airflow2.queries import ask_for_rows, find_runs, moment

_UNSET = sdk.NOTSET
_PLACE = frozenset({"key", "dag_id", "task_id", "run_id"})


def searching_all_tasks(pull: Any) -> Any:
    @functools.wraps(pull)
    def xcom_pull(self: Any, *args: Any, **kwargs: Any) -> Any:
        # With this default the SDK fetches a task's arguments, which are the same in both dialects.
        if kwargs.get("default") is _UNSET or not dialect.is_old():
            return pull(self, *args, **kwargs)
        return _search(functools.partial(pull, self), self, *args, **kwargs)

    return xcom_pull


def _search(
    pull: Any,
    ti: Any,
    task_ids: str | Iterable[str] | None = None,
    dag_id: str | None = None,
    key: str | None = "return_value",
    include_prior_dates: bool | None = False,
    session: Any = None,
    *,
    map_indexes: int | Iterable[int] | None = None,
    default: Any = None,
    run_id: str | None = None,
) -> Any:
    dag_id = dag_id or ti.dag_id
    tasks, indexes = _listed(task_ids, str), _listed(map_indexes, int)
    wants_one = isinstance(task_ids, str | None) and isinstance(map_indexes, int | None)
    places = get_many(
        None,
        key,
        tasks,
        dag_id,
        indexes,
        bool(include_prior_dates),
        limit=1 if wants_one else None,
        run_id=run_id or ti.run_id,
    )
    if wants_one:
        if not (at := places.first()):
            return default
        index = _UNSET if map_indexes is None else map_indexes
        return pull(at.task_id, dag_id, at.key, run_id=at.run_id, map_indexes=index)
    found: dict[tuple[str, str, str], set[int]] = {}
    for at in places:
        found.setdefault((at.task_id, at.run_id, at.key), set()).add(at.map_index)
    values = []
    for task, run, name in sorted(found, key=lambda at: tasks.index(at[0]) if tasks else at[0]):
        stored = [i for i in indexes if i in found[task, run, name]] if indexes else _UNSET
        values += pull([task], dag_id, name, run_id=run, map_indexes=stored)
    return values


@dataclass(frozen=True)
class StoredXCom:
    dag_id: str
    run_id: str
    logical_date: datetime | None
    task_id: str
    key: str
    map_index: int
    created_at: datetime

    execution_date = property(lambda row: row.logical_date)
    timestamp = property(lambda row: timezone.coerce_datetime(row.created_at))

    @functools.cached_property
    def value(self) -> Any:
        place = {name: getattr(self, name) for name in _PLACE}
        return xcom.XCom.get_one(**place, map_index=self.map_index)


class FoundXComs(list[StoredXCom]):
    """Stands in for an SQL query."""

    def all(self) -> list[StoredXCom]:
        return list(self)

    def first(self) -> StoredXCom | None:
        return self[0] if self else None

    def count(self) -> int:  # type: ignore[override]
        return len(self)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"XCom.get_many() gives a list here, not an SQL query, so it has no {name}. "
            "Filter or sort the list in Python."
        )


def get_many(
    execution_date: datetime | None = None,
    key: str | None = None,
    task_ids: str | Iterable[str] | None = None,
    dag_ids: str | Iterable[str] | None = None,
    map_indexes: int | Iterable[int] | None = None,
    include_prior_dates: bool = False,
    limit: int | None = None,
    session: Any = None,
    *,
    run_id: str | None = None,
) -> FoundXComs:
    if bool(execution_date) == bool(run_id):
        raise ValueError("To find XComs, give either a run_id or an execution_date.")
    rows = ask_for_rows(
        "FindXComs",
        dag_ids=_listed(dag_ids, str),
        run_id=run_id,
        logical_date=moment(execution_date),
        key=key or None,
        task_ids=_listed(task_ids, str),
        map_indexes=_listed(map_indexes, int),
        include_prior_dates=include_prior_dates,
        limit=limit or None,
    )
    return FoundXComs(StoredXCom(**row) for row in rows)


def _get_latest(
    execution_date: datetime | None = None,
    key: str | None = None,
    task_id: str | None = None,
    dag_id: str | None = None,
    include_prior_dates: bool = False,
    session: Any = None,
    *,
    run_id: str | None = None,
    map_index: int | None = None,
) -> Any:
    filters = (key, task_id, dag_id, map_index, include_prior_dates)
    found = get_many(execution_date, *filters, limit=1, run_id=run_id).first()
    return found and found.value


def searching_unless_named(class_method: Any) -> Any:
    """Airflow 3's `XCom.get_one` needs every part of the XCom's place."""
    get = class_method.__func__

    def get_one(cls: Any, /, *args: Any, session: Any = None, **kwargs: Any) -> Any:
        if args or None in map(kwargs.get, _PLACE):
            return _get_latest(*args, **kwargs)
        return get(cls, **kwargs)

    return classmethod(get_one)


def taking_a_date(class_method: Any) -> Any:
    store = class_method.__func__

    def set(
        cls: Any, /, *args: Any, execution_date: Any = None, session: Any = None, **kwargs: Any
    ) -> None:
        if execution_date:
            if not (runs := find_runs(kwargs["dag_id"], execution_date=execution_date)):
                raise ValueError(f"DAG {kwargs['dag_id']!r} has no run for {execution_date}.")
            kwargs["run_id"] = runs[-1].run_id
        store(cls, *args, **kwargs)

    return classmethod(set)


class XComMethods:
    """Added to `BaseXCom`."""

    get_many = staticmethod(get_many)


def _listed(given: Any, kind: type) -> list[Any] | None:
    if given is None:
        return None
    return [given] if isinstance(given, kind) else list(given)


def none_for_no_results(resolve: Any) -> Any:
    """A task that collects a map's results gets `None`, not an empty sequence, if it has none."""

    @functools.wraps(resolve)
    def resolve_or_none(self: Any, context: Any) -> Any:
        result = resolve(self, context)
        if not dialect.is_old() or not isinstance(result, LazyXComSequence | list):
            return result
        group = self.operator.get_closest_mapped_task_group()
        own_group = context["ti"].task.get_closest_mapped_task_group()
        is_of_map = self.operator.is_mapped or (group is not None and group is not own_group)
        return None if is_of_map and not len(result) else result

    return resolve_or_none


def ignoring_a_date(push: Any) -> Any:
    """Airflow 2.11 still takes the date, and stores the value in the task's own run."""

    @functools.wraps(push)
    def xcom_push(self: Any, key: str, value: Any, execution_date: Any = None) -> None:
        push(self, key, value)

    return xcom_push


class OperatorMethods:
    """Added to `BaseOperator`. Old providers call these too."""

    @staticmethod
    def xcom_push(context: Any, key: str, value: Any, execution_date: Any = None) -> None:
        context["ti"].xcom_push(key=key, value=value)

    @staticmethod
    def xcom_pull(context: Any, *args: Any, **kwargs: Any) -> Any:
        return context["ti"].xcom_pull(*args, **kwargs)
