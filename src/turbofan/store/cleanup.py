"""Finding what is old enough to delete."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection

from turbofan.core.states import RUN_FINISHED, RunType
from turbofan.store.access.credentials import delete_expired_sessions
from turbofan.store.tables.assets import asset_consumers, asset_events, asset_queue, consumed_events
from turbofan.store.tables.runs import runs
from turbofan.store.tasks.taskdata import delete_expired_task_state


def count_old_runs(connection: Connection, cutoff: datetime) -> dict[str, int]:
    query = sa.select(runs.c.dag_id, sa.func.count()).where(_is_old(cutoff)).group_by(runs.c.dag_id)
    return dict(connection.execute(query).all())


def old_runs(connection: Connection, dag_id: str, cutoff: datetime, limit: int) -> tuple[str, ...]:
    query = sa.select(runs.c.run_id).where(runs.c.dag_id == dag_id, _is_old(cutoff))
    return tuple(connection.scalars(query.order_by(runs.c.run_after).limit(limit)))


def delete_leftovers(connection: Connection, cutoff: datetime, now: datetime) -> None:
    """Expired task state and sessions, and the old asset events that no run has or will have."""
    delete_expired_task_state(connection, now)
    delete_expired_sessions(connection, now)
    is_awaited = sa.exists().where(
        asset_queue.c.asset_id == asset_events.c.asset_id,
        asset_queue.c.dag_id == asset_consumers.c.dag_id,
        asset_consumers.c.consumed_to < asset_events.c.id,
    )
    is_used = sa.exists().where(consumed_events.c.event_id == asset_events.c.id)
    connection.execute(
        asset_events.delete().where(asset_events.c.timestamp < cutoff, ~is_awaited, ~is_used)
    )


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
