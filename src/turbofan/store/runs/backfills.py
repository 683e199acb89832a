"""The scheduler's reads and writes of backfills."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Row, exists, select

from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.protocol.commands import CreateBackfill
from turbofan.store.tables.runs import backfill_pages, backfill_runs, backfills, runs


class ListedRun(Struct, frozen=True, array_like=True):
    """A run that a backfill will start when its turn comes."""

    slot: RunSlot
    exists: bool
    """It had ended when it was listed, and is to run again."""


class BackfillPage(Struct):
    backfill_id: int
    first_run_after: datetime
    entries: list[ListedRun]
    taken: int


def find(connection: Connection, backfill_id: int) -> Row[Any] | None:
    return connection.execute(select(backfills).where(backfills.c.id == backfill_id)).first()


def unfinished(connection: Connection) -> Sequence[Row[Any]]:
    return connection.execute(select(backfills).where(backfills.c.completed_at.is_(None))).all()


def create(
    connection: Connection, command: CreateBackfill, schedule: ScheduleSpec, now: datetime
) -> Row[Any]:
    row = {c.name: getattr(command, c.name) for c in backfills.c if hasattr(command, c.name)}
    row |= {"schedule": schedule, "triggering_user": command.user}
    row |= {"is_paused": False, "created_at": now, "updated_at": now}
    return connection.execute(backfills.insert().returning(backfills), row).one()


def update(connection: Connection, backfill_id: int, now: datetime, **values: Any) -> None:
    statement = backfills.update().where(backfills.c.id == backfill_id)
    connection.execute(statement, {"updated_at": now, **values})


def add_page(connection: Connection, backfill_id: int, entries: list[ListedRun]) -> None:
    page = BackfillPage(backfill_id, entries[0].slot.run_after, entries, taken=0)
    connection.execute(backfill_pages.insert(), msgspec.structs.asdict(page))


def next_page(connection: Connection, backfill_id: int, backwards: bool) -> BackfillPage:
    age = backfill_pages.c.first_run_after
    query = select(backfill_pages).where(backfill_pages.c.backfill_id == backfill_id)
    row = connection.execute(query.order_by(age.desc() if backwards else age).limit(1)).one()
    return msgspec.convert(row, BackfillPage, from_attributes=True)


def save_place(connection: Connection, page: BackfillPage) -> None:
    """Store how far a page has been taken, or delete one that is used up."""
    this = (
        backfill_pages.c.backfill_id == page.backfill_id,
        backfill_pages.c.first_run_after == page.first_run_after,
    )
    if page.taken < len(page.entries):
        connection.execute(backfill_pages.update().where(*this).values(taken=page.taken))
    else:
        connection.execute(backfill_pages.delete().where(*this))


def delete_pages(connection: Connection, backfill_id: int) -> None:
    connection.execute(backfill_pages.delete().where(backfill_pages.c.backfill_id == backfill_id))


def add_run(connection: Connection, backfill_id: int, run_pk: int) -> None:
    connection.execute(backfill_runs.insert(), {"backfill_id": backfill_id, "run": run_pk})


def keep_result(connection: Connection, run_pk: int, state: str) -> None:
    """A run is about to run again, and an earlier backfill keeps the state that it had."""
    latest = (backfill_runs.c.run == run_pk, backfill_runs.c.state.is_(None))
    connection.execute(backfill_runs.update().where(*latest).values(state=state))


def runs_at(connection: Connection, dag_id: str, slots: Sequence[RunSlot]) -> list[Row[Any]]:
    """The served DAG's runs that may have the logical date of some ordered slots."""
    first, last = slots[0], slots[-1]
    names = ("id", "run_id", "logical_date", "state", "end_date")
    query = select(*(runs.c[name] for name in names)).where(
        runs.c.dag_id == dag_id, runs.c.owner.is_(None)
    )
    by_date = runs.c.logical_date.between(
        first.logical_date or first.run_after, last.logical_date or last.run_after
    )
    return list(connection.execute(query.where(by_date)))


def has_run_before(connection: Connection, backfill_id: int, dag_id: str, date: datetime) -> bool:
    earlier = exists().where(
        runs.c.dag_id == dag_id, runs.c.logical_date < date, runs.c.backfill_id == backfill_id
    )
    return bool(connection.scalar(select(earlier)))
