"""Finding what is old enough to delete."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection

from turbofan.core.states import RUN_FINISHED, RunType
from turbofan.store.access.credentials import delete_expired_sessions
from turbofan.store.database import ROWS_A_BATCH
from turbofan.store.tables.access import audit_log
from turbofan.store.tables.assets import asset_consumers, asset_events, asset_queue, consumed_events
from turbofan.store.tables.dags import dag_versions, dags
from turbofan.store.tables.runs import runs
from turbofan.store.tasks.taskdata import delete_expired_task_state


def count_old_runs(connection: Connection, cutoff: datetime) -> dict[str, int]:
    query = sa.select(runs.c.dag_id, sa.func.count()).where(_is_old(cutoff)).group_by(runs.c.dag_id)
    return dict(connection.execute(query).all())


def old_runs(connection: Connection, dag_id: str, cutoff: datetime, limit: int) -> tuple[str, ...]:
    query = sa.select(runs.c.run_id).where(runs.c.dag_id == dag_id, _is_old(cutoff))
    return tuple(connection.scalars(query.order_by(runs.c.run_after).limit(limit)))


def delete_old_audit_entries(connection: Connection, cutoff: datetime) -> int:
    return _delete_some(connection, audit_log, audit_log.c.at < cutoff)


def delete_leftovers(connection: Connection, cutoff: datetime, now: datetime) -> int:
    """Expired task state and sessions, and a batch of the old rows that no run has or will have.

    Returns the size of that batch.
    """
    delete_expired_task_state(connection, now)
    delete_expired_sessions(connection, now)
    is_awaited = sa.exists().where(
        asset_queue.c.asset_id == asset_events.c.asset_id,
        asset_queue.c.dag_id == asset_consumers.c.dag_id,
        asset_consumers.c.consumed_to < asset_events.c.id,
    )
    is_used = sa.exists().where(consumed_events.c.event_id == asset_events.c.id)
    events = (asset_events.c.timestamp < cutoff) & ~is_awaited & ~is_used
    later = dag_versions.alias()
    versions = sa.and_(
        dag_versions.c.created_at < cutoff,
        sa.exists().where(later.c.dag_id == dag_versions.c.dag_id, later.c.id > dag_versions.c.id),
        *(
            dag_versions.c.id.not_in(sa.select(user).where(user.is_not(None)).distinct())
            for user in (dags.c.version_id, runs.c.version_id)
        ),
    )
    count = _delete_some(connection, asset_events, events)
    return count or _delete_some(connection, dag_versions, versions)


def _delete_some(connection: Connection, table: sa.Table, which: ColumnElement[bool]) -> int:
    ids = connection.scalars(sa.select(table.c.id).where(which).limit(ROWS_A_BATCH)).all()
    return connection.execute(table.delete().where(table.c.id.in_(ids))).rowcount


def _is_old(cutoff: datetime) -> ColumnElement[bool]:
    later = runs.alias()
    has_successor = sa.exists().where(
        later.c.dag_id == runs.c.dag_id,
        later.c.run_type == RunType.SCHEDULED,
        later.c.run_after > runs.c.run_after,
    )
    return sa.and_(
        runs.c.state.in_(RUN_FINISHED),
        sa.func.coalesce(runs.c.end_date, runs.c.run_after) < cutoff,
        # The next scheduled run's depends_on_past looks at the last one.
        (runs.c.run_type != RunType.SCHEDULED) | has_successor,
    )
