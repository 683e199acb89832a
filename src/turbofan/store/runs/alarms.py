"""The alarms of runs that have ended. See `scheduler.runs.alarms`."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, func, select

from turbofan.store.database import insert
from turbofan.store.tables.runs import alarms


def put(connection: Connection, run_pk: int, times: Sequence[datetime]) -> None:
    rows = [{"run": run_pk, "due": due} for due in times]
    connection.execute(insert(connection, alarms).on_conflict_do_nothing(), rows)


def take_due(connection: Connection, now: datetime, limit: int) -> set[int]:
    """Delete the alarms that are due of some runs, and return those runs."""
    is_due = alarms.c.due <= now
    run_pks = set(connection.scalars(select(alarms.c.run).where(is_due).limit(limit)))
    connection.execute(alarms.delete().where(is_due, alarms.c.run.in_(run_pks)))
    return run_pks


def earliest(connection: Connection) -> datetime | None:
    due: datetime | None = connection.scalar(select(func.min(alarms.c.due)))
    return due
