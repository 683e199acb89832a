"""The progress, failed items and checkpoints of streams."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import ColumnElement, Connection, Table, and_, bindparam, exists, select

from turbofan.core.states import TaskState
from turbofan.protocol.streams import FailureReport, Progress
from turbofan.protocol.work import STREAM_PREFIX
from turbofan.store.database import upsert
from turbofan.store.tables.runs import task_instances
from turbofan.store.tables.streams import failed_items, stream_progress
from turbofan.store.tables.taskdata import task_state

Key = tuple[int, str, int]
"""A task instance: its run's primary key, its task id and its map index."""

_KEY_COLUMNS = ("run", "task_id", "map_index")
_STILL_SETTLED = (TaskState.RUNNING, TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED)


def _of_instance(table: Table) -> ColumnElement[bool]:
    return and_(*(table.c[name] == bindparam(name) for name in _KEY_COLUMNS))


_PROGRESS_OF_INSTANCE = and_(
    *(task_instances.c[name] == stream_progress.c[name] for name in _KEY_COLUMNS)
)
_COUNT_FAILED = select(stream_progress.c.failed).where(_of_instance(stream_progress))
_DELETE_CHECKPOINTS = task_state.delete().where(
    _of_instance(task_state), task_state.c.key.startswith(STREAM_PREFIX, autoescape=True)
)
_DELETE_FAILURES = failed_items.delete().where(_of_instance(failed_items))


def _params(key: Key) -> dict[str, object]:
    return dict(zip(_KEY_COLUMNS, key, strict=True))


def has_failed_items(connection: Connection, key: Key) -> bool:
    return bool(connection.scalar(_COUNT_FAILED, _params(key)))


def any_has_failed_items(connection: Connection, run: int, task_ids: Collection[str]) -> bool:
    own = (stream_progress.c.run == run, stream_progress.c.task_id.in_(task_ids))
    return bool(connection.scalar(select(exists().where(*own, stream_progress.c.failed > 0))))


def start_over(connection: Connection, keys: Sequence[Key]) -> None:
    """Make streams run all their items again."""
    delete_checkpoints(connection, keys)
    if keys:
        for table in (stream_progress, failed_items):
            connection.execute(table.delete().where(_of_instance(table)), list(map(_params, keys)))


def delete_checkpoints(connection: Connection, keys: Sequence[Key]) -> None:
    if keys:
        connection.execute(_DELETE_CHECKPOINTS, list(map(_params, keys)))


def put_progress(
    connection: Connection, key: Key, progress: Progress, settled_try: int | None, now: datetime
) -> None:
    row = _params(key) | structs.asdict(progress) | {"settled_try": settled_try, "updated_at": now}
    upsert(connection, stream_progress, [row])


def settled_shards(connection: Connection, run: int, task_id: str) -> list[Progress]:
    """The progress of those instances of a task that will run no more items."""
    columns = stream_progress.c["total", "succeeded", "failed", "skipped"]
    current = and_(
        _PROGRESS_OF_INSTANCE,
        task_instances.c.try_number == stream_progress.c.settled_try,
        task_instances.c.state.in_(_STILL_SETTLED),
    )
    query = (
        select(*columns)
        .join_from(stream_progress, task_instances, current)
        .where(stream_progress.c.run == run, stream_progress.c.task_id == task_id)
    )
    return [Progress(*row) for row in connection.execute(query)]


class ShardInput(NamedTuple):
    digest: str
    try_number: int | None
    """The try that read it. `None` if the shard has been cleared in order to read it."""


def shard_inputs(connection: Connection, run: int, task_id: str) -> dict[int, ShardInput]:
    query = (
        select(*stream_progress.c["map_index", "input_digest", "input_try"])
        .where(stream_progress.c.run == run, stream_progress.c.task_id == task_id)
        .where(stream_progress.c.input_digest.is_not(None))
    )
    return {shard: ShardInput(*read) for shard, *read in connection.execute(query)}


def put_shard_input(connection: Connection, key: Key, read: ShardInput) -> None:
    """For a shard that has reported its progress."""
    shard = (stream_progress.c[name] == value for name, value in _params(key).items())
    values = {"input_digest": read.digest, "input_try": read.try_number}
    connection.execute(stream_progress.update().where(*shard).values(values))


def unfinished_indexes(connection: Connection, run: int, task_id: str) -> Sequence[int]:
    """The map indexes at which a stream has failed items, or has not ended well."""
    ended_well = task_instances.c.state.in_((TaskState.SUCCESS, TaskState.SKIPPED))
    query = (
        select(task_instances.c.map_index)
        .outerjoin(stream_progress, _PROGRESS_OF_INSTANCE)
        .where(task_instances.c.run == run, task_instances.c.task_id == task_id)
        .where(~ended_well | task_instances.c.halted | (stream_progress.c.failed > 0))
    )
    return connection.scalars(query).all()


def put_failures(connection: Connection, key: Key, failures: Iterable[FailureReport]) -> None:
    upsert(connection, failed_items, [_params(key) | structs.asdict(f) for f in failures])


def delete_failures(connection: Connection, key: Key, items: Sequence[int]) -> None:
    if items:
        statement = _DELETE_FAILURES.where(failed_items.c.item == bindparam("item"))
        connection.execute(statement, [_params(key) | {"item": item} for item in items])


def delete_all_failures(connection: Connection, key: Key) -> None:
    connection.execute(_DELETE_FAILURES, _params(key))
