"""Which logs are due for the remote log store, and where those that went there are."""

from datetime import datetime

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection

from turbofan.core.states import FINISHED, TaskState
from turbofan.store.database import upsert
from turbofan.store.tables.logs import log_chunks, remote_logs
from turbofan.store.tables.runs import runs, task_instances

RUNS_A_PAGE = 50
_TRY = ("run", "task_id", "map_index", "try_number")


class LogLocation(Struct, frozen=True):
    path: str
    start: int
    size: int
    digest: str


class TryWithLog(Struct, frozen=True):
    run: int
    task_id: str
    map_index: int
    try_number: int
    dag_id: str
    run_id: str
    logical_date: datetime | None
    last_chunk: int


def newest_chunk(connection: Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(log_chunks.c.id))) or 0


def runs_with_chunks(connection: Connection, after: int) -> list[int]:
    query = sa.select(log_chunks.c.run).where(log_chunks.c.run > after).distinct()
    return list(connection.scalars(query.order_by(log_chunks.c.run).limit(RUNS_A_PAGE)))


def ended_tries(connection: Connection, run_pks: list[int], up_to_chunk: int) -> list[TryWithLog]:
    """Those that have ended and have chunks, none of which is newer than the given one."""
    is_going_on = sa.exists().where(
        *(task_instances.c[name] == log_chunks.c[name] for name in _TRY),
        task_instances.c.state.not_in([*FINISHED, TaskState.UP_FOR_RETRY])
        | task_instances.c.attempt.is_not(None),
    )
    names = (*log_chunks.c[_TRY], runs.c.dag_id, runs.c.run_id, runs.c.logical_date)
    last_chunk = sa.func.max(log_chunks.c.id)
    query = (
        sa.select(*names, last_chunk.label("last_chunk"))
        .select_from(log_chunks.join(runs))
        .where(log_chunks.c.run.in_(run_pks), ~is_going_on)
        .group_by(*names)
        .having(last_chunk <= up_to_chunk)
    )
    return [TryWithLog(**row) for row in connection.execute(query).mappings()]


def find(
    connection: Connection, run_pk: int, task_id: str, map_index: int, try_number: int
) -> LogLocation | None:
    query = sa.select(*remote_logs.c[LogLocation.__struct_fields__])
    key = (run_pk, task_id, map_index, try_number)
    row = connection.execute(query.where(*of_try(remote_logs, *key))).first()
    return LogLocation(*row) if row else None


def record(connection: Connection, ended: TryWithLog, place: LogLocation) -> None:
    """Put the place where the try's chunks were, unless more have come or its run is gone."""
    key = {name: getattr(ended, name) for name in _TRY}
    chunks = of_try(log_chunks, *key.values())
    if (
        connection.scalar(sa.select(sa.func.max(log_chunks.c.id)).where(*chunks))
        == ended.last_chunk
    ):
        connection.execute(log_chunks.delete().where(*chunks))
        upsert(connection, remote_logs, [key | asdict(place)])


def of_try(table: sa.Table, *key: int | str) -> list[ColumnElement[bool]]:
    return [table.c[name] == value for name, value in zip(_TRY, key, strict=True)]
