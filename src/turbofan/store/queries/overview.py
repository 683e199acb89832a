"""Summaries of many runs or task instances, each small however much it covers."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from turbofan.core.states import RunState, TaskState
from turbofan.store.tables.cluster import pools
from turbofan.store.tables.dags import bundles, dag_links, dag_pools, dag_tags, dags
from turbofan.store.tables.runs import backfills, runs, task_instances


class RecentRun(NamedTuple):
    dag_id: str
    run_id: str
    state: str
    run_after: datetime
    start_date: datetime | None
    end_date: datetime | None


class PoolUser(NamedTuple):
    dag_id: str
    max_slots: int


_RECENT = (
    sa.select(*(runs.c[name] for name in RecentRun._fields))
    .where(runs.c.dag_id == sa.bindparam("dag_id"))
    .order_by(runs.c.run_after.desc())
    .limit(sa.bindparam("limit"))
)


def recent_runs(connection: Connection, dag_id: str, limit: int) -> list[RecentRun]:
    """Oldest first."""
    rows = connection.execute(_RECENT, {"dag_id": dag_id, "limit": limit}).all()
    return [RecentRun(*row) for row in reversed(rows)]


def unfinished_runs(connection: Connection, dag_ids: Collection[str]) -> dict[tuple[str, str], int]:
    """How many there are, by DAG and by "running", "queued" or "backfill", started or not."""
    query = (
        sa.select(runs.c.dag_id, runs.c.state, runs.c.backfill_id, sa.func.count())
        .where(runs.c.state.in_((RunState.QUEUED, RunState.RUNNING)), runs.c.dag_id.in_(dag_ids))
        .group_by(runs.c.state, runs.c.dag_id, runs.c.backfill_id)
    )
    counts: dict[tuple[str, str], int] = defaultdict(int)
    for dag_id, state, backfill_id, count in connection.execute(query):
        counts[dag_id, state if backfill_id is None else "backfill"] += count
    waiting = sa.select(backfills.c.dag_id, backfills.c.waiting_runs).where(
        backfills.c.completed_at.is_(None), backfills.c.dag_id.in_(dag_ids)
    )
    for dag_id, count in connection.execute(waiting):
        counts[dag_id, "backfill"] += count
    return counts


def tags_of(connection: Connection, dag_ids: Collection[str]) -> dict[str, list[str]]:
    tags = defaultdict(list)
    query = sa.select(dag_tags).where(dag_tags.c.dag_id.in_(dag_ids)).order_by(dag_tags.c.tag)
    for dag_id, tag in connection.execute(query):
        tags[dag_id].append(tag)
    return tags


def run_revisions(connection: Connection, ids: Collection[int]) -> dict[int, int]:
    rows = connection.execute(sa.select(runs.c.id, runs.c.revision).where(runs.c.id.in_(ids)))
    return {row.id: row.revision for row in rows}


def task_counts(connection: Connection, run: int) -> dict[str, dict[TaskState, int]]:
    """For each task of a run, how many of its instances are in each state."""
    task_id, state = task_instances.c.task_id, task_instances.c.state
    query = sa.select(task_id, state, sa.func.count()).where(task_instances.c.run == run)
    counts: dict[str, dict[TaskState, int]] = {}
    for name, value, count in connection.execute(query.group_by(task_id, state)):
        counts.setdefault(name, {})[TaskState(value)] = count
    return counts


def pool_users(connection: Connection, pool: str | None = None) -> dict[str, list[PoolUser]]:
    """The served DAGs that name each pool."""
    query = sa.select(dag_pools).join(dags, dags.c.dag_id == dag_pools.c.dag_id)
    if pool is not None:
        query = query.where(dag_pools.c.pool == pool)
    users = defaultdict(list)
    for row in connection.execute(query.where(~dags.c.is_stale).order_by(dags.c.dag_id)):
        users[row.pool].append(PoolUser(row.dag_id, row.max_slots))
    return users


def missing_pools(connection: Connection, dag_ids: Collection[str]) -> dict[str, list[str]]:
    """For each of these DAGs, the pools that it names but that do not exist."""
    query = sa.select(dag_pools).where(
        dag_pools.c.dag_id.in_(dag_ids), dag_pools.c.pool.not_in(sa.select(pools.c.name))
    )
    missing = defaultdict(list)
    for row in connection.execute(query.order_by(dag_pools.c.pool)):
        missing[row.dag_id].append(row.pool)
    return missing


def links_between_dags(
    connection: Connection,
) -> list[tuple[str, Literal["trigger", "sensor"], str]]:
    """Each served DAG with a DAG that it triggers or waits for."""
    query = sa.select(dag_links).join(dags, dags.c.dag_id == dag_links.c.dag_id)
    rows = connection.execute(query.where(~dags.c.is_stale).order_by(*dag_links.c))
    return [(row.dag_id, row.kind, row.other_dag_id) for row in rows]


def bundle_errors(connection: Connection) -> dict[str, str]:
    rows = connection.execute(sa.select(bundles).where(bundles.c.error.is_not(None)))
    return {row.name: row.error for row in rows}
