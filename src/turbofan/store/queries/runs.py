"""Runs and backfills."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy import Connection

from turbofan.core.spec import DagSource
from turbofan.core.states import RunState, RunType
from turbofan.store.listing import Condition, Listing, columns, json_text, seconds_between
from turbofan.store.tables.assets import asset_events, assets, consumed_events
from turbofan.store.tables.dags import dag_versions
from turbofan.store.tables.runs import backfill_runs, backfills, runs


class RunRecord(Struct, frozen=True):
    id: int
    dag_id: str
    run_id: str
    run_type: RunType
    state: RunState
    cause: str
    version_id: int | None
    source: DagSource | None
    run_after: datetime
    logical_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    queued_at: datetime | None
    start_date: datetime | None
    end_date: datetime | None
    duration: float | None
    conf: dict[str, Any]
    note: str | None
    triggered_by: str | None
    triggering_user: str | None
    backfill_id: int | None
    updated_at: datetime
    revision: int


class BackfillRecord(Struct, frozen=True):
    id: int
    dag_id: str
    from_date: datetime
    to_date: datetime
    conf: dict[str, Any]
    reprocess_behavior: str
    max_active_runs: int
    run_backwards: bool
    is_paused: bool
    created_at: datetime
    updated_at: datetime
    completed_at: datetime | None
    cancelled_at: datetime | None
    waiting_runs: int
    """Those whose turn has not come, or after a cancel never will."""
    skipped_runs: int
    """Those that someone else had started or changed by the time their turn came."""
    has_unlisted_runs: bool
    """More of a long range is to be added to `waiting_runs`."""

    @property
    def state(self) -> Literal["running", "paused", "cancelled", "completed"]:
        if self.completed_at:
            return "cancelled" if self.cancelled_at else "completed"
        return "paused" if self.is_paused else "running"


VERSION_NUMBER = (
    sa.select(dag_versions.c.number).where(dag_versions.c.id == runs.c.version_id).scalar_subquery()
)


def _consumed_asset(text: str) -> Condition:
    names = (assets.c.name, assets.c.uri)
    consumers = (
        sa.select(consumed_events.c.run)
        .select_from(consumed_events.join(asset_events).join(assets))
        .where(sa.or_(*(name.icontains(text, autoescape=True) for name in names)))
    )
    return runs.c.id.in_(consumers)


RUNS = Listing(
    RunRecord,
    runs,
    columns(runs)
    | {
        "duration": seconds_between(runs.c.start_date, runs.c.end_date),
        "version_number": VERSION_NUMBER,
        "bundle_version": json_text(runs.c.source, "bundle_version"),
    },
    key=("id",),
    filters={
        "backfill_id": lambda backfill_id: runs.c.id.in_(
            sa.select(backfill_runs.c.run).where(backfill_runs.c.backfill_id == backfill_id)
        ),
        "consumed_asset": _consumed_asset,
        "other_than": runs.c.id.not_in,
        "conf_contains": lambda text: sa.type_coerce(runs.c.conf, sa.Text).icontains(
            text, autoescape=True
        ),
    },
)

BACKFILLS = Listing(
    BackfillRecord,
    backfills,
    columns(backfills) | {"has_unlisted_runs": backfills.c.listed_to.is_not(None)},
    key=("id",),
)


def get_run(connection: Connection, dag_id: str, run_id: str) -> RunRecord:
    return RUNS.where(dag_id=dag_id, run_id=run_id).require(
        connection, f"DAG {dag_id!r} has no run {run_id!r}."
    )


def get_backfill(connection: Connection, backfill_id: int) -> BackfillRecord:
    return BACKFILLS.where(id=backfill_id).require(
        connection, f"There is no backfill {backfill_id}."
    )


def backfill_run_counts(connection: Connection, backfill: BackfillRecord) -> dict[str, int]:
    """Its runs by state, then "skipped" and "not_started". A later backfill changes none."""
    state = sa.func.coalesce(backfill_runs.c.state, runs.c.state)
    query = (
        sa.select(state, sa.func.count())
        .select_from(backfill_runs.join(runs))
        .where(backfill_runs.c.backfill_id == backfill.id)
        .group_by(state)
    )
    found = dict(connection.execute(query).all())
    counts = {name: found.get(name, 0) for name in ("success", "failed", "running", "queued")}
    return counts | {"skipped": backfill.skipped_runs, "not_started": backfill.waiting_runs}
