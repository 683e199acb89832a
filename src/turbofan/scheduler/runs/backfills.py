"""Backfills, and history that is imported from another engine."""

import msgspec

from turbofan.core import edits, runs
from turbofan.core.model import Run
from turbofan.core.spec import RunSlot
from turbofan.core.states import RunState, RunType
from turbofan.errors import Conflict, Invalid
from turbofan.protocol.commands import BackfillPlan, ControlBackfill, CreateBackfill, ImportDag
from turbofan.protocol.work import SlotsBetween
from turbofan.scheduler.admin.catalog import Catalog, require_dag
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs import clear, create, params
from turbofan.scheduler.runs.depends_on_past import PastRuns
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.runs.schedules import Schedules
from turbofan.scheduler.runs.timetables import Timetables
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.dags import catalog
from turbofan.store.runs import backfills, state_reads
from turbofan.store.runs.state_reads import RunRow

MAX_RUNS = 10_000
MAX_INSTANCES = 250_000
"""Its runs are all made in one commit, and wait in memory."""

_RUN_AGAIN = {
    "none": (),
    "failed": (RunState.FAILED,),
    "completed": (RunState.FAILED, RunState.SUCCESS),
}


@handles(CreateBackfill)
def create_backfill(
    tx: Transaction,
    command: CreateBackfill,
    *,
    loader: RunLoader,
    roster: Roster,
    versions: Versions,
    timetables: Timetables,
) -> BackfillPlan:
    dag_id = command.dag_id
    work = _work(tx, versions, timetables, command)
    slots = tuple(slot for slot, _ in work)
    if command.dry_run:
        return BackfillPlan(None, slots)
    if running := backfills.unfinished(tx.connection, dag_id):
        raise Conflict(f"Backfill {running[0]} of DAG '{dag_id}' is not done. Wait, or cancel it.")

    backfill = loader.backfill(tx, backfills.create(tx.connection, command, tx.now))
    for slot, existing in work:
        if existing:
            run = loader.load(tx, dag_id, existing.run_id)
            tx.engine.join_backfill(run, backfill, command.conf)
            clear.clear(tx, roster, run, edits.clearable(run.instances()), latest=True)
            tx.engine.mark_run(run, RunState.QUEUED, "cleared")
        else:
            create.create_run(
                tx,
                dag_id,
                run_id=create.run_id_for(RunType.BACKFILL, slot),
                run_type=RunType.BACKFILL,
                slot=slot,
                triggered_by="backfill",
                conf=command.conf,
                user=command.user,
                backfill=backfill,
            )
    if not work:
        backfills.complete_if_done(tx.connection, backfill.id, tx.now)
    return BackfillPlan(backfill.id, slots)


def _work(
    tx: Transaction, versions: Versions, timetables: Timetables, command: CreateBackfill
) -> list[tuple[RunSlot, RunRow | None]]:
    """The slots to run, each with the run that it has already, if any."""
    dag_id = command.dag_id
    spec = versions.find(tx, dag_id, None)[0].graph.spec
    if not spec.schedule.is_timed or spec.schedule.summary in ("@once", "@continuous"):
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

    most = min(MAX_RUNS, max(MAX_INSTANCES // (runs.first_size(spec) or 1), 1))
    question = SlotsBetween(command.from_date, command.to_date, most + 1)
    slots = timetables.slots_for_message(tx, spec.schedule, question, None)
    slots = tuple(slot for slot in slots if slot.run_after <= tx.now)
    if len(slots) > most:
        raise Invalid(
            f"A backfill of DAG '{dag_id}' may have at most {most:,} runs. Split the range."
        )
    work: list[tuple[RunSlot, RunRow | None]] = []
    for slot in reversed(slots) if command.run_backwards else slots:
        existing = state_reads.run_by_date(
            tx.connection, dag_id, slot.logical_date
        ) or state_reads.run_by_id(tx.connection, dag_id, create.run_id_for(RunType.BACKFILL, slot))
        if existing is None or (
            existing.state in _RUN_AGAIN[command.reprocess_behavior]
            and existing.id not in tx.engine.world.runs
        ):
            work.append((slot, existing))
    return work


@handles(ControlBackfill)
def control_backfill(tx: Transaction, command: ControlBackfill, *, loader: RunLoader) -> None:
    """Cancelling fails the runs that have not started. Those that have go on."""
    backfill = loader.backfill(tx, command.backfill_id)
    row = backfills.find(tx.connection, backfill.id)
    assert row
    if row.completed_at:
        raise Conflict(f"Backfill {backfill.id} has ended.")
    if command.action == "cancel":
        for run in list(tx.engine.dag(row.dag_id).runs.values()):
            if run.backfill is backfill and run.state is RunState.QUEUED:
                tx.engine.mark_run(run, RunState.FAILED, "its backfill was cancelled")
        backfills.update(tx.connection, backfill.id, tx.now, completed_at=tx.now)
    is_paused = command.action == "pause"
    tx.engine.pause_backfill(row.dag_id, backfill, is_paused)
    backfills.update(tx.connection, backfill.id, tx.now, is_paused=is_paused)


def complete_if_done(tx: Transaction, loader: RunLoader, run: Run) -> None:
    backfill, dag = run.backfill, run.dag
    if backfill and backfill not in dag.active and (backfill, None) not in dag.queues:
        loader.backfills.pop(backfill.id, None)
        backfills.complete_if_done(tx.connection, backfill.id, tx.now)


@handles(ImportDag)
def import_dag(
    tx: Transaction,
    command: ImportDag,
    *,
    served: Catalog,
    schedules: Schedules,
    past_runs: PastRuns,
) -> int:
    dag_id, connection = command.dag_id, tx.connection
    catalog.ensure_dag(connection, dag_id)
    added = 0
    for run in command.runs:
        if not (
            state_reads.run_by_id(connection, dag_id, run.run_id)
            or state_reads.run_by_date(connection, dag_id, run.slot.logical_date)
        ):
            backfills.import_run(connection, dag_id, run, tx.now, tx.revision)
            added += 1
    known = msgspec.convert(require_dag(tx, dag_id).last_slot, RunSlot | None)
    slots = filter(None, (known, command.last_scheduled))
    last = max(slots, key=lambda slot: slot.run_after, default=None)
    catalog.update_dag(connection, dag_id, last_slot=last)
    if latest := tx.engine.dag(dag_id).latest:
        schedules.follow(tx, dag_id, latest.graph.spec.schedule, last)
    served.pause(tx, dag_id, command.is_paused)
    past_runs.changed.add(dag_id)
    return added
