"""The deadlines of runs."""

from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy import Connection

from turbofan.core.states import RunState
from turbofan.store.database import upsert
from turbofan.store.listing import Listing, columns, seconds_between
from turbofan.store.tables.runs import deadlines, runs


class Deadline(Struct, frozen=True):
    id: str
    run: int
    dag_id: str
    run_id: str
    version_id: int
    position: int
    name: str | None
    reference: str
    starts_at: datetime | None
    interval_s: float | None
    deadline_time: datetime | None
    created_at: datetime
    updated_at: datetime
    missed: bool = False
    why: str | None = None


DEADLINES = Listing(
    Deadline,
    deadlines.join(runs),
    columns(deadlines) | columns(runs, ("dag_id", "run_id")),
    key=("id",),
    filters={"has_time": lambda _: deadlines.c.deadline_time.is_not(None)},
)
PENDING = DEADLINES.where(missed=False, has_time=True).order_by("deadline_time")


def put(connection: Connection, deadline: Deadline) -> None:
    fields = msgspec.structs.asdict(deadline)
    upsert(connection, deadlines, [{column.name: fields[column.name] for column in deadlines.c}])


def delete(connection: Connection, deadline_id: str) -> None:
    connection.execute(deadlines.delete().where(deadlines.c.id == deadline_id))


def delete_met(connection: Connection, run_pk: int) -> None:
    in_time = sa.exists().where(
        runs.c.id == run_pk,
        runs.c.state == RunState.SUCCESS.value,
        runs.c.end_date <= deadlines.c.deadline_time,
    )
    delete_pending(connection, run_pk, in_time)


def delete_pending(connection: Connection, run_pk: int, *conditions: Any) -> None:
    of_run = deadlines.delete().where(deadlines.c.run == run_pk, ~deadlines.c.missed)
    connection.execute(of_run.where(*conditions))


def last_durations_s(connection: Connection, dag_id: str, limit: int) -> list[float]:
    """Of the DAG's latest successful runs, but not those of one task alone."""
    query = (
        sa.select(seconds_between(runs.c.start_date, runs.c.end_date))
        .where(runs.c.dag_id == dag_id, runs.c.state == RunState.SUCCESS.value)
        .where(runs.c.start_date.is_not(None), runs.c.end_date.is_not(None))
        .where(runs.c.only_task.is_(None))
    )
    return list(connection.scalars(query.order_by(runs.c.run_after.desc()).limit(limit)))
