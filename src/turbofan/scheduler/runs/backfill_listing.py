"""Working out which runs a backfill will make or run again, one page of its range at a time."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from turbofan.core.spec import DagSpec, RunSlot
from turbofan.core.states import RunState, RunType
from turbofan.errors import Invalid
from turbofan.protocol.commands import CreateBackfill
from turbofan.protocol.work import SlotsBetween
from turbofan.scheduler.runs import create, params
from turbofan.scheduler.transaction import Transaction
from turbofan.store.runs import backfills
from turbofan.store.runs.backfills import ListedRun
from turbofan.store.runs.state_reads import RunRow

PAGE_SLOTS = 10_000

_RUN_AGAIN = {
    "none": (),
    "failed": (RunState.FAILED,),
    "completed": (RunState.FAILED, RunState.SUCCESS),
}


class ListedPage(NamedTuple):
    entries: list[ListedRun]
    """In the order of their turns."""
    goes_on_after: RunSlot | None


def check(tx: Transaction, spec: DagSpec, command: CreateBackfill) -> None:
    """The timetable itself refuses if it is timed and does not repeat, as `@once` is."""
    dag_id = spec.dag_id
    if not spec.schedule.is_timed:
        raise Invalid(f"DAG '{dag_id}' has no periodic schedule, so it cannot be backfilled.")
    if command.from_date > command.to_date:
        raise Invalid("The backfill ends before it starts.")
    if command.from_date > tx.now:
        raise Invalid("The backfill lies wholly in the future.")
    if not 1 <= command.max_active_runs < 2**31:
        raise Invalid("A backfill's max_active_runs must be at least 1.")
    if command.run_backwards and any(task.depends_on_past for task in spec.tasks):
        raise Invalid(f"DAG '{dag_id}' uses depends_on_past, so it cannot be run backwards.")
    create.check_run_type(spec, RunType.BACKFILL)
    params.check(tx.settings, spec, command.conf)


def question(command: CreateBackfill, after: RunSlot | None) -> SlotsBetween:
    """Asks for one slot more than a page, to learn whether another page follows."""
    return SlotsBetween(command.from_date, command.to_date, PAGE_SLOTS + 1, after)


def list_page(
    tx: Transaction, command: CreateBackfill, offered: Sequence[RunSlot], created_at: datetime
) -> ListedPage:
    """A page that is listed long after `created_at` holds no more than it would have then."""
    due = [slot for slot in offered if slot.run_after <= created_at]
    slots = due[:PAGE_SLOTS]
    rows = backfills.runs_at(tx.connection, command.dag_id, slots) if slots else []
    by_date = {row.logical_date: row for row in rows}
    entries = []
    for slot in reversed(slots) if command.run_backwards else slots:
        row = by_date.get(slot.logical_date)
        if row is None or (
            may_run_again(tx, command, row) and (row.end_date or created_at) <= created_at
        ):
            entries.append(ListedRun(slot, exists=row is not None))
    return ListedPage(entries, slots[-1] if len(due) > PAGE_SLOTS else None)


def may_run_again(tx: Transaction, command: CreateBackfill, row: RunRow) -> bool:
    has_processes = row.id in tx.engine.world.runs
    return row.state in _RUN_AGAIN[command.reprocess_behavior] and not has_processes
