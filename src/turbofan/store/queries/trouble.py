"""What has failed or come late, over all DAGs."""

from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from turbofan.core.states import TaskState
from turbofan.store.tables.runs import deadlines, runs, sla_misses, task_instances


class FailureCount(NamedTuple):
    cause: str
    dag_id: str
    task_id: str
    instances: int
    last_at: datetime
    last_run: int


class MissedDeadline(NamedTuple):
    dag_id: str
    run_id: str
    name: str | None
    deadline_time: datetime


class MissedSla(NamedTuple):
    dag_id: str
    run_id: str
    due: datetime
    cause: str


def failure_counts(
    connection: Connection, after: datetime | None, before: datetime | None, limit: int
) -> list[FailureCount]:
    """The failed task instances by their cause and task, the latest first."""
    column = task_instances.c
    alike, last_at = (column.cause, runs.c.dag_id, column.task_id), sa.func.max(column.end_date)
    query = (
        sa.select(*alike, sa.func.count(), last_at, sa.func.max(column.run))
        .join_from(task_instances, runs)
        .where(column.state == TaskState.FAILED)
        .where(column.end_date >= after if after else column.end_date.is_not(None))
        .where(column.start_date <= before if before else sa.true())
    )
    rows = connection.execute(query.group_by(*alike).order_by(last_at.desc()).limit(limit))
    return [FailureCount._make(row) for row in rows]


def missed_deadlines(
    connection: Connection, after: datetime, before: datetime, limit: int
) -> list[MissedDeadline]:
    at = deadlines.c.deadline_time
    query = (
        sa.select(runs.c.dag_id, runs.c.run_id, deadlines.c.name, at)
        .join_from(deadlines, runs)
        .where(deadlines.c.missed == sa.true(), at >= after, at <= before)
    )
    rows = connection.execute(query.order_by(at.desc()).limit(limit))
    return [MissedDeadline._make(row) for row in rows]


def missed_slas(
    connection: Connection, after: datetime, before: datetime, limit: int
) -> list[MissedSla]:
    due = sla_misses.c.due
    query = (
        sa.select(runs.c.dag_id, runs.c.run_id, due, sla_misses.c.cause)
        .join_from(sla_misses, runs)
        .where(due >= after, due <= before)
    )
    rows = connection.execute(query.order_by(due.desc()).limit(limit))
    return [MissedSla._make(row) for row in rows]
