"""When tries waited and ran, without the rest of what is known of them."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy import Connection

from turbofan.core.model import Pause
from turbofan.core.reasons import Blocker
from turbofan.core.states import TaskState
from turbofan.protocol.work import Startup
from turbofan.store.listing import Listing, columns, seconds_between
from turbofan.store.tables.runs import task_instances, tries

_MINUTE_US = 60_000_000


class TryTimes(Struct, frozen=True):
    task_id: str
    map_index: int
    state: TaskState
    pool: str
    scheduled_at: datetime | None
    queued_at: datetime | None
    start_date: datetime | None
    end_date: datetime | None
    waited_for: Blocker | None
    try_number: int = 0
    max_tries: int = 0
    pauses: tuple[Pause, ...] | None = None
    startup: Startup | None = None


def of_tries(connection: Connection, run: int, task_ids: Collection[str]) -> list[TryTimes]:
    """The earlier tries, oldest first, and then each instance as it is now."""
    key = ("task_id", "map_index", "try_number")
    return [
        times
        for table in (tries, task_instances)
        for times in Listing(TryTimes, table, columns(table), key)
        .where(run=run, task_id=list(task_ids))
        .fetch(connection)
    ]


def by_minute(connection: Connection, run: int, task_id: str) -> list[TryTimes]:
    """For a wide map. The tries that started in one minute count as one try of one instance."""
    found: list[TryTimes] = []
    for table in (tries, task_instances):
        column = table.c
        firsts = (column.pool, column.scheduled_at, column.queued_at, column.start_date)
        query = (
            sa.select(column.state, *map(sa.func.min, firsts), sa.func.max(column.end_date))
            .add_columns(sa.func.max(column.waited_for))
            .where(column.run == run, column.task_id == task_id)
            .where(column.state != TaskState.UP_FOR_RETRY)
            .group_by(sa.literal_column(f"start_date / {_MINUTE_US}"), column.state)
        )
        for state, pool, scheduled, queued, start, end, blocker in connection.execute(query):
            times = (scheduled, queued, start, end, blocker and Blocker(blocker))
            found.append(TryTimes(task_id, len(found), TaskState(state), pool, *times))
    return found


def longest_durations(
    connection: Connection, run_pks: Collection[int], task_ids: Collection[str] | None = None
) -> dict[tuple[int, str], float]:
    """By run and task, the seconds that its slowest instance took, among those that have ended."""
    column = task_instances.c
    seconds = sa.func.max(seconds_between(column.start_date, column.end_date))
    query = (
        sa.select(column.run, column.task_id, seconds)
        .where(column.run.in_(run_pks), column.end_date >= column.start_date, column.try_number > 0)
        .group_by(column.run, column.task_id)
    )
    if task_ids is not None:
        query = query.where(column.task_id.in_(task_ids))
    return {(run, task_id): took for run, task_id, took in connection.execute(query)}
