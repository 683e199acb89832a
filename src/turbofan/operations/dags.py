"""Pausing, backfilling and deleting DAGs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from turbofan import clock
from turbofan.core.spec import DagSpec, RunSlot
from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.operations import written_masks
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.protocol.commands import (
    BackfillPlan,
    ControlBackfill,
    CountDueRuns,
    CreateBackfill,
    DeleteDag,
    SetPaused,
)
from turbofan.protocol.dags import RequestParse
from turbofan.store.access.users import Role
from turbofan.store.dags import favorites
from turbofan.store.queries.dags import DAGS, IMPORT_ERRORS, get_dag
from turbofan.store.queries.runs import BACKFILLS, RUNS, BackfillRecord


def set_paused(actor: Actor, dag_ids: Sequence[str], is_paused: bool) -> None:
    actor.send(SetPaused(tuple(dag_ids), is_paused))


def runs_to_catch_up(backend: Backend, spec: DagSpec) -> int:
    """How many runs unpausing starts, up to `MAX_DUE_SLOTS`, for a DAG with catch-up."""
    if not (spec.schedule.is_timed and spec.schedule.catchup):
        return 0
    return backend.scheduler.call(CountDueRuns(spec.dag_id, clock.now()))


def delete(actor: Actor, dag_id: str) -> None:
    actor.send(DeleteDag(dag_id), Role.ADMIN)


def set_favorite(actor: Actor, dag_id: str, is_favorite: bool) -> None:
    """A viewer may too. It changes nothing for others, and so is not audited."""
    with actor.backend.database.write() as connection:
        get_dag(connection, dag_id)
        if not favorites.put(connection, actor.name or "", dag_id, is_favorite) and not is_favorite:
            raise Conflict(f"DAG {dag_id!r} is not one of your favourites.")


def request_parse(actor: Actor, bundle_name: str, file: str) -> None:
    with actor.backend.read() as connection:
        place = {"bundle_name": bundle_name, "file": file}
        if not any(each.where(**place).count(connection) for each in (DAGS, IMPORT_ERRORS)):
            raise NotFound(f"Bundle {bundle_name!r} has no DAG file {file!r}.")
    actor.send(RequestParse(bundle_name, file))


def create_backfill(actor: Actor, backfill: CreateBackfill) -> BackfillPlan:
    written_masks.refuse_in_conf(actor, backfill.dag_id, backfill.conf)
    return actor.send(replace(backfill, user=actor.name))


def preview_backfill(
    actor: Actor, backfill: CreateBackfill, limit: int | None = None
) -> list[RunSlot]:
    """All the runs that a backfill would start, in their order. Past `limit` it is refused."""
    slots: list[RunSlot] = []
    after = None
    while True:
        plan = create_backfill(actor, replace(backfill, dry_run=True, after=after))
        slots += plan.slots
        if limit and len(slots) > limit:
            raise Invalid(
                f"A dry run lists at most {limit:,} runs here. Give a shorter range, or use "
                "`turbofan backfill create --dry-run`. The backfill itself has no limit."
            )
        if (after := plan.goes_on_after) is None:
            return sorted(slots, key=lambda slot: slot.run_after, reverse=backfill.run_backwards)


@dataclass(frozen=True)
class BackfillForecast:
    """What starting a backfill would do, for the first page of a long range."""

    created: list[RunSlot]
    cleared: list[RunSlot]
    runs_left_alone: int
    goes_on_after: RunSlot | None


def forecast_backfill(actor: Actor, backfill: CreateBackfill) -> BackfillForecast:
    plan = create_backfill(actor, replace(backfill, dry_run=True))
    last = (plan.goes_on_after and plan.goes_on_after.logical_date) or backfill.to_date
    runs = RUNS.where(
        dag_id=backfill.dag_id, logical_date_gte=backfill.from_date, logical_date_lte=last
    )
    with actor.backend.read() as connection:
        taken = set(runs.column(connection, "logical_date"))
    cleared = [slot for slot in plan.slots if slot.logical_date in taken]
    return BackfillForecast(
        [slot for slot in plan.slots if slot.logical_date not in taken],
        cleared,
        len(taken) - len(cleared),
        plan.goes_on_after,
    )


def unfinished_backfill(backend: Backend, dag_id: str) -> BackfillRecord | None:
    """While a DAG has one, another is refused. So only the newest can be unfinished."""
    with backend.read() as connection:
        newest = BACKFILLS.where(dag_id=dag_id).order_by("-id").first(connection)
    return newest if newest and not newest.completed_at else None


def control_backfill(
    actor: Actor, backfill_id: int, action: Literal["pause", "unpause", "cancel"]
) -> None:
    actor.send(ControlBackfill(backfill_id, action))
