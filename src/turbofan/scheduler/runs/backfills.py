"""Backfills: each run is made, or cleared, only when it can start at once.

A backfill asks the timetable for its range in pages, and stores which runs of each page are to be
made or run again. The first page is listed before the command is answered, and the others in the
background. Whenever the backfill has room, it takes the next run from those pages. So its size
costs neither memory nor the time of other DAGs, and a cancel leaves the remaining runs untouched.
"""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from sqlalchemy import Row

from turbofan.core import edits
from turbofan.core.engine import Engine
from turbofan.core.model import Backfill, Run
from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.core.states import RunState, RunType
from turbofan.errors import Conflict
from turbofan.protocol.commands import BackfillPlan, ControlBackfill, CreateBackfill
from turbofan.protocol.work import Planned
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs import backfill_listing, clear, create
from turbofan.scheduler.runs.backfill_listing import ListedPage
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.runs.timetables import Timetables
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.runs import backfills as rows
from turbofan.store.runs import state_reads
from turbofan.store.runs.backfills import BackfillPage, ListedRun

log = logging.getLogger(__name__)

RUNS_A_COMMIT = 4
INSTANCES_A_COMMIT = 1000
"""A backfill with more room than these two allow goes on in the next transaction."""
LISTED_AHEAD = 200_000
"""Listing waits while this many runs do, so a mistyped year does not fill the disk."""
RETRY = timedelta(seconds=30)


@dataclass(eq=False)
class OpenBackfill:
    """One that has neither completed nor been cancelled."""

    limit: Backfill
    """The core's record, which its runs count against."""
    command: CreateBackfill
    schedule: ScheduleSpec
    created_at: datetime
    listed_to: RunSlot | None
    """`None` once the whole range is listed."""
    waiting: int
    skipped: int
    page: BackfillPage | None = None
    is_asking: bool = False
    error: str | None = None
    """Why the timetable gave no next page."""
    failed_at: datetime | None = None

    @property
    def has_next_run(self) -> bool:
        # A timetable only counts forwards, so the newest run is known last.
        return self.waiting > 0 and not (self.command.run_backwards and self.listed_to)


class Backfills:
    def __init__(self, loader: RunLoader, roster: Roster, timetables: Timetables) -> None:
        self.open: dict[str, OpenBackfill] = {}
        """By DAG id, since a DAG has one at a time."""
        self._loader = loader
        self._roster = roster
        self._timetables = timetables

    def load(self, tx: Transaction) -> None:
        for row in rows.unfinished(tx.connection):
            self._open(tx, row)

    def create(
        self, tx: Transaction, command: CreateBackfill, schedule: ScheduleSpec, first: ListedPage
    ) -> int:
        if other := self.open.get(command.dag_id):
            raise Conflict(
                f"Backfill {other.limit.id} of DAG '{command.dag_id}' is not done. "
                "Wait, or cancel it."
            )
        backfill = self._open(tx, rows.create(tx.connection, command, schedule, tx.now))
        _add_page(tx, backfill, first)
        return backfill.limit.id

    def find_open(self, tx: Transaction, backfill_id: int) -> OpenBackfill:
        limit = self._loader.backfill(tx, backfill_id)
        for backfill in self.open.values():
            if backfill.limit is limit:
                return backfill
        raise Conflict(f"Backfill {backfill_id} has ended.")

    def cancel(self, tx: Transaction, backfill: OpenBackfill) -> None:
        # A run that had ended and was then cleared queues behind the backfill's limit.
        queues = tx.engine.dag(backfill.command.dag_id).queues
        for run in list(queues.get((backfill.limit, None), ())):
            tx.engine.mark_run(run, RunState.FAILED, "its backfill was cancelled")
        rows.delete_pages(tx.connection, backfill.limit.id)
        self._close(tx, backfill, cancelled_at=tx.now)

    def advance(self, tx: Transaction) -> bool:
        """Do a bounded part of each backfill's work. Returns whether the core was changed."""
        changed = False
        for dag_id, backfill in list(self.open.items()):
            if _wants_page(tx, backfill):
                backfill.is_asking = True
                question = backfill_listing.question(backfill.command, backfill.listed_to)
                on_answer = partial(self._take_answer, backfill)
                self._timetables.ask(backfill.schedule, question, None, on_answer)
            if _can_start_run(tx.engine, backfill):
                with Blame(dag_id):
                    self._start_runs(tx, backfill)
                changed = True
        return changed

    def close_finished(self, tx: Transaction) -> None:
        for dag_id, backfill in list(self.open.items()):
            dag, limit = tx.engine.dag(dag_id), backfill.limit
            has_runs = limit in dag.active or (limit, None) in dag.queues
            if not (has_runs or backfill.waiting or backfill.listed_to):
                self._close(tx, backfill)

    def can_start_runs(self, engine: Engine) -> bool:
        return any(_can_start_run(engine, backfill) for backfill in self.open.values())

    def _open(self, tx: Transaction, row: Row[Any]) -> OpenBackfill:
        command = CreateBackfill(
            row.dag_id,
            row.from_date,
            row.to_date,
            row.reprocess_behavior,
            row.max_active_runs,
            row.run_backwards,
            row.conf,
            row.triggering_user,
        )
        backfill = self.open[row.dag_id] = OpenBackfill(
            self._loader.backfill(tx, row.id),
            command,
            msgspec.convert(row.schedule or {}, ScheduleSpec),
            row.created_at,
            msgspec.convert(row.listed_to, RunSlot | None),
            row.waiting_runs,
            row.skipped_runs,
        )
        return backfill

    def _close(self, tx: Transaction, backfill: OpenBackfill, **columns: Any) -> None:
        dag_id, limit = backfill.command.dag_id, backfill.limit
        del self.open[dag_id]
        tx.engine.pause_backfill(dag_id, limit, False)
        rows.update(
            tx.connection, limit.id, tx.now, completed_at=tx.now, is_paused=False, **columns
        )
        tx.changed = True

    def _take_answer(self, backfill: OpenBackfill, tx: Transaction, planned: Planned) -> None:
        command = backfill.command
        if self.open.get(command.dag_id) is not backfill:
            return
        if planned.error and planned.error != backfill.error:
            log.error("Cannot list the runs of backfill %d: %s", backfill.limit.id, planned.error)
        backfill.is_asking, backfill.error = False, planned.error
        backfill.failed_at = tx.now if planned.error else None
        if not planned.error:
            tx.flush()
            page = backfill_listing.list_page(tx, command, planned.slots, backfill.created_at)
            _add_page(tx, backfill, page)

    def _start_runs(self, tx: Transaction, backfill: OpenBackfill) -> None:
        limit, instances = backfill.limit, 0
        page = backfill.page or rows.next_page(tx.connection, limit.id, limit.run_backwards)
        for entry in page.entries[page.taken : page.taken + RUNS_A_COMMIT]:
            if instances >= INSTANCES_A_COMMIT or not _can_start_run(tx.engine, backfill):
                break
            page.taken += 1
            backfill.waiting -= 1
            if run := self._start_run(tx, backfill, entry):
                rows.add_run(tx.connection, limit.id, run.id)
                instances += run.counts.total()
            else:
                backfill.skipped += 1
        backfill.page = page if page.taken < len(page.entries) else None
        rows.save_place(tx.connection, page)
        _save_counts(tx, backfill)

    def _start_run(self, tx: Transaction, backfill: OpenBackfill, entry: ListedRun) -> Run | None:
        """Returns `None` if someone else has made or changed the run since it was listed."""
        command, slot = backfill.command, entry.slot
        dag_id = command.dag_id
        row = state_reads.run_by_date(tx.connection, dag_id, slot.logical_date)
        if row is None:
            return create.create_run(
                tx,
                dag_id,
                run_type=RunType.BACKFILL,
                slot=slot,
                triggered_by="backfill",
                conf=command.conf,
                user=command.user,
                backfill=backfill.limit,
            )
        if not entry.exists or not backfill_listing.may_run_again(tx, command, row):
            return None
        rows.keep_result(tx.connection, row.id, row.state)
        run = self._loader.restore(tx, row)
        tx.engine.join_backfill(run, backfill.limit, command.conf)
        clear.clear(tx, self._roster, run, edits.clearable(run.instances()), latest=True)
        tx.engine.mark_run(run, RunState.QUEUED, "cleared")
        return run


def _can_start_run(engine: Engine, backfill: OpenBackfill) -> bool:
    dag_id = backfill.command.dag_id
    return backfill.has_next_run and engine.backfill_has_room(dag_id, backfill.limit)


def _wants_page(tx: Transaction, backfill: OpenBackfill) -> bool:
    if not backfill.listed_to or backfill.is_asking or not tx.engine.world.has_server:
        return False
    if backfill.failed_at and tx.now < backfill.failed_at + RETRY:
        return False
    return backfill.waiting < LISTED_AHEAD or backfill.command.run_backwards


def _add_page(tx: Transaction, backfill: OpenBackfill, page: ListedPage) -> None:
    if page.entries:
        rows.add_page(tx.connection, backfill.limit.id, page.entries)
    backfill.waiting += len(page.entries)
    backfill.listed_to = page.goes_on_after
    _save_counts(tx, backfill)


def _save_counts(tx: Transaction, backfill: OpenBackfill) -> None:
    rows.update(
        tx.connection,
        backfill.limit.id,
        tx.now,
        listed_to=backfill.listed_to,
        waiting_runs=backfill.waiting,
        skipped_runs=backfill.skipped,
    )
    tx.changed = True


@handles(CreateBackfill)
def create_backfill(
    tx: Transaction,
    command: CreateBackfill,
    *,
    backfills: Backfills,
    versions: Versions,
    timetables: Timetables,
) -> BackfillPlan:
    spec = versions.find(tx, command.dag_id, None)[0].graph.spec
    backfill_listing.check(tx, spec, command)
    question = backfill_listing.question(command, command.after)
    offered = timetables.slots_for_message(tx, spec.schedule, question, None)
    page = backfill_listing.list_page(tx, command, offered, tx.now)
    backfill_id = None if command.dry_run else backfills.create(tx, command, spec.schedule, page)
    return BackfillPlan(
        backfill_id, tuple(entry.slot for entry in page.entries), page.goes_on_after
    )


@handles(ControlBackfill)
def control_backfill(tx: Transaction, command: ControlBackfill, *, backfills: Backfills) -> None:
    backfill = backfills.find_open(tx, command.backfill_id)
    if command.action == "cancel":
        backfills.cancel(tx, backfill)
    else:
        is_paused = command.action == "pause"
        tx.engine.pause_backfill(backfill.command.dag_id, backfill.limit, is_paused)
        rows.update(tx.connection, command.backfill_id, tx.now, is_paused=is_paused)
