"""What tasks may ask about other runs and task instances."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, select

from turbofan.core.states import FINISHED, TaskState
from turbofan.store.tables.dags import dag_tags, dags
from turbofan.store.tables.runs import runs, task_instances
from turbofan.store.tables.taskdata import xcoms


class RunFacts(Struct, frozen=True):
    id: int
    dag_id: str
    run_id: str
    run_type: str
    state: str
    run_after: datetime
    logical_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    start_date: datetime | None
    end_date: datetime | None
    clear_number: int
    conf: dict[str, Any]
    note: str | None
    triggering_user: str | None


class InstanceFacts(Struct, frozen=True):
    run_id: str
    logical_date: datetime | None
    task_id: str
    map_index: int
    state: str
    try_number: int
    max_tries: int
    operator: str
    pool: str
    queue: str
    start_date: datetime | None
    end_date: datetime | None
    pool_slots: int
    priority: int
    queued_at: datetime | None
    updated_at: datetime
    process: dict[str, Any] | None
    rendered_map_index: str | None
    note: str | None

    @property
    def duration_s(self) -> float | None:
        if self.start_date is None or self.end_date is None:
            return None
        return (self.end_date - self.start_date).total_seconds()


class DagFacts(Struct, frozen=True):
    is_paused: bool | None
    is_stale: bool
    source: dict[str, Any] | None
    owners: str | None
    next_logical_date: datetime | None
    tags: list[str]


class Among(Struct, frozen=True):
    """Runs of one DAG, or their task instances. An empty filter lets everything through."""

    dag_id: str
    run_ids: Sequence[str] | None = None
    logical_dates: Sequence[datetime] | None = None
    task_ids: Sequence[str] | None = None
    map_index: int | None = None


class RunSearch(Struct, frozen=True):
    """`None` lets every run through, and an empty list none."""

    dag_ids: list[str] | None = None
    run_ids: list[str] | None = None
    logical_dates: list[datetime] | None = None
    run_types: list[str] | None = None
    state: str | None = None
    earliest: datetime | None = None
    latest: datetime | None = None
    before: datetime | None = None
    only_last: bool = False


class XComSearch(Struct, frozen=True):
    """`None` lets every XCom through, and an empty list none."""

    dag_ids: list[str] | None = None
    run_id: str | None = None
    logical_date: datetime | None = None
    """Counts only without a `run_id`."""
    key: str | None = None
    task_ids: list[str] | None = None
    map_indexes: list[int] | None = None
    include_prior_dates: bool = False
    limit: int | None = None


_DATE = func.coalesce(runs.c.logical_date, runs.c.run_after)
RUN_COLUMNS = runs.c[RunFacts.__struct_fields__]
_RUN = select(*RUN_COLUMNS)
_INSTANCES = select(
    runs.c.run_id, runs.c.logical_date, *task_instances.c[InstanceFacts.__struct_fields__[2:]]
).join_from(task_instances, runs)
_NAMED = (runs.c.dag_id == bindparam("dag_id"), runs.c.run_id == bindparam("run_id"))
_RUN_PK = select(runs.c.id).where(*_NAMED)
_NAMED_RUN = _RUN.where(*_NAMED)


def find_run_pk(connection: Connection, dag_id: str, run_id: str) -> int | None:
    return connection.execute(_RUN_PK, {"dag_id": dag_id, "run_id": run_id}).scalar()


def find_run(connection: Connection, dag_id: str, run_id: str) -> RunFacts | None:
    row = connection.execute(_NAMED_RUN, {"dag_id": dag_id, "run_id": run_id}).first()
    return None if row is None else RunFacts(*row)


def previous_run(
    connection: Connection, dag_id: str, before: datetime, state: str | None
) -> RunFacts | None:
    query = _RUN.where(runs.c.dag_id == dag_id, runs.c.logical_date < before)
    if state:
        query = query.where(runs.c.state == state)
    row = connection.execute(query.order_by(runs.c.logical_date.desc()).limit(1)).first()
    return None if row is None else RunFacts(*row)


def search_runs(connection: Connection, search: RunSearch) -> list[RunFacts]:
    """Oldest first."""
    query = _RUN.where(
        *_one_of(runs.c.dag_id, search.dag_ids),
        *_one_of(runs.c.run_id, search.run_ids),
        *_one_of(runs.c.logical_date, search.logical_dates),
        *_one_of(runs.c.run_type, search.run_types),
    )
    if search.state:
        query = query.where(runs.c.state == search.state)
    if search.earliest:
        query = query.where(search.earliest <= _DATE)
    if search.latest:
        query = query.where(search.latest >= _DATE)
    if search.before:
        query = query.where(search.before > _DATE)
    query = query.order_by(_DATE.desc(), runs.c.id.desc()).limit(1 if search.only_last else None)
    return [RunFacts(*row) for row in connection.execute(query)][::-1]


def search_xcoms(connection: Connection, search: XComSearch) -> list[dict[str, Any]]:
    """Where and when each was stored, newest first."""
    of_dags = _one_of(runs.c.dag_id, search.dag_ids)
    date = search.logical_date
    of_run = runs.c.run_id == search.run_id if search.run_id else runs.c.logical_date == date
    if search.include_prior_dates:
        if search.run_id:
            date = connection.scalar(select(func.max(_DATE)).where(*of_dags, of_run))
        if date is None:
            return []
        of_run = date >= _DATE
    query = (
        select(*runs.c["dag_id", "run_id", "logical_date"])
        .add_columns(*xcoms.c["task_id", "key", "map_index", "created_at"])
        .join_from(xcoms, runs, xcoms.c.run == runs.c.id)
        .where(*of_dags, of_run)
        .where(
            *_one_of(xcoms.c.key, None if search.key is None else [search.key]),
            *_one_of(xcoms.c.task_id, search.task_ids),
            *_one_of(xcoms.c.map_index, search.map_indexes),
        )
        .order_by(_DATE.desc(), xcoms.c.created_at.desc())
        .limit(search.limit)
    )
    return [row._asdict() for row in connection.execute(query)]


def _one_of(column: ColumnElement[Any], values: list[Any] | None) -> list[ColumnElement[bool]]:
    return [] if values is None else [column.in_(values)]


def count_runs(connection: Connection, among: Among, states: Sequence[str] | None) -> int:
    query = select(func.count()).select_from(runs).where(*_filters(among))
    return _count(connection, query, runs.c.state, states)


def count_instances(connection: Connection, among: Among, states: Sequence[str] | None) -> int:
    query = select(func.count()).select_from(task_instances.join(runs)).where(*_filters(among))
    return _count(connection, query, task_instances.c.state, states)


def instances(connection: Connection, among: Among, finished: bool = False) -> list[InstanceFacts]:
    query = _INSTANCES.where(*_filters(among))
    if finished:
        query = query.where(task_instances.c.state.in_(FINISHED))
    query = query.order_by(task_instances.c.task_id, task_instances.c.map_index)
    return [InstanceFacts(*row) for row in connection.execute(query)]


def previous_instance(
    connection: Connection, among: Among, before: datetime | None, state: TaskState | None
) -> InstanceFacts | None:
    query = _INSTANCES.where(*_filters(among))
    if before:
        query = query.where(runs.c.logical_date < before)
    if state:
        query = query.where(task_instances.c.state == state)
    query = query.order_by(runs.c.logical_date.desc().nulls_first(), runs.c.id.desc())
    row = connection.execute(query.limit(1)).first()
    return None if row is None else InstanceFacts(*row)


def find_dag(connection: Connection, dag_id: str) -> DagFacts | None:
    query = select(*dags.c[DagFacts.__struct_fields__[:-1]]).where(dags.c.dag_id == dag_id)
    if (row := connection.execute(query).first()) is None:
        return None
    tags = connection.scalars(select(dag_tags.c.tag).where(dag_tags.c.dag_id == dag_id))
    return DagFacts(**row._asdict(), tags=sorted(tags))


def _filters(among: Among) -> list[ColumnElement[bool]]:
    filters = [runs.c.dag_id == among.dag_id]
    if among.run_ids:
        filters.append(runs.c.run_id.in_(among.run_ids))
    if among.logical_dates:
        filters.append(runs.c.logical_date.in_(among.logical_dates))
    if among.task_ids:
        filters.append(task_instances.c.task_id.in_(among.task_ids))
    if among.map_index is not None:
        filters.append(task_instances.c.map_index == among.map_index)
    return filters


def _count(
    connection: Connection,
    query: Select[Any],
    state: ColumnElement[str],
    states: Sequence[str] | None,
) -> int:
    return int(connection.execute(query.where(state.in_(states)) if states else query).scalar_one())
