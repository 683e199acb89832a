"""What follows from the core's effects: rows to write, orders to give, runs to create."""

import logging
from collections import defaultdict

from turbofan.core.effects import (
    CancelTrigger,
    Effects,
    KillAttempt,
    LaunchAttempt,
    Notify,
    RunTrigger,
)
from turbofan.core.model import Instance, Run
from turbofan.core.runs import was_failed_by_a_task
from turbofan.core.states import RunState, TaskState
from turbofan.protocol.work import Changes, InstanceChange
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.runs import assets
from turbofan.scheduler.state import SchedulerState
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.grants import key_of
from turbofan.store.runs import sla_misses, state_reads, state_writes
from turbofan.store.tasks import streams

log = logging.getLogger(__name__)


def flush(state: SchedulerState, tx: Transaction) -> None:
    with Blame():
        if effects := tx.engine.settle():
            tx.changed = True
            _carry_out(state, tx, effects)


def _carry_out(state: SchedulerState, tx: Transaction, effects: Effects) -> None:
    state.dispatcher.launch(tx, (c for c in effects.commands if isinstance(c, LaunchAttempt)))
    _write(state, tx, effects)
    for command in effects.commands:
        match command:
            case KillAttempt():
                state.dispatcher.kill(tx, command.attempt)
            case RunTrigger():
                state.triggers.add(command.deferral.id)
            case CancelTrigger():
                state.triggers.cancel(tx, command)
            case Notify():
                with Blame(command.run.dag_id, command.run.run_id):
                    state.callbacks.add(tx, command)
                    if command.due:
                        sla_misses.put(tx.connection, command.run.id, command.due, command.cause)
    state.alarms.observe(tx, effects)
    state.deadlines.observe(tx, effects)
    _discard_results(state, tx, effects)
    state.statistics.observe(effects)
    state.telemetry.observe(tx, effects)
    state.pools.observe(tx, effects)
    _tell_owners(state, tx, effects)
    state.past_runs.changed.update(instance.run.dag_id for instance in effects.finished)
    for run in effects.runs:
        state.past_runs.note_change_of_runs(run.dag_id)
    for run in effects.finished_runs:
        with Blame(run.dag_id, run.run_id):
            _pause_if_failing(state, tx, run)
    for run in effects.released_runs:
        state.xcom_cache.forget_run(run.id)
        state.schedules.poke(run.dag_id)
        tx.after_commit.append(run.dismantle)
    if effects.released_runs:
        state.inbox.release_held()


def _write(state: SchedulerState, tx: Transaction, effects: Effects) -> None:
    connection, cipher = tx.connection, tx.cipher
    if not state.faults.are_recent:
        state_writes.write_effects(connection, cipher, effects, tx.now, tx.revision)
        return
    # Slower, but it shows whose rows the store refuses.
    for run, rows in effects.rows_by_run().items():
        with Blame(run.dag_id, run.run_id):
            state_writes.write_effects(connection, cipher, rows, tx.now, tx.revision)


def _discard_results(state: SchedulerState, tx: Transaction, effects: Effects) -> None:
    removed = [instance for instance in effects.finished if instance.state is TaskState.REMOVED]
    # A placeholder has run if its task was not mapped in an earlier version of the DAG.
    removed += [instance for instance in effects.dropped if instance.try_number]
    if not removed:
        return
    state_writes.delete_xcoms(tx.connection, [instance.key for instance in removed])
    if stream_keys := [instance.key for instance in removed if instance.spec.stream]:
        streams.start_over(tx.connection, stream_keys)
    for run in {instance.run for instance in removed}:
        state.xcom_cache.forget_run(run.id)


def conclude(state: SchedulerState, tx: Transaction, *, housekeeping: bool) -> None:
    """End a transaction with nothing left undone."""
    state.membership.find_lost(tx)
    if housekeeping:
        state.dispatcher.resend_unclaimed(tx)
    tx.flush()
    if state.backfills.advance(tx):
        tx.flush()
    _follow_up(state, tx)
    if state.dispatcher.make_room(tx):
        tx.flush()
        _follow_up(state, tx)
    state.backfills.close_finished(tx)
    state.alarms.ring_due(tx)
    state.deadlines.fire_due(tx)
    state.triggers.assign(tx)
    state.watchers.assign(tx)
    state.callbacks.assign(tx)
    state.timetables.assign(tx)
    if housekeeping:
        state.telemetry.beat(tx)
    state.servers_secrets.assign(tx)


def _follow_up(state: SchedulerState, tx: Transaction) -> None:
    while state.past_runs.answer(tx) | _create_runs(state, tx):
        tx.flush()


def _create_runs(state: SchedulerState, tx: Transaction) -> bool:
    schedules = state.schedules
    poked = schedules.take_poked(tx.now)
    for dag_id in poked:
        with Blame(dag_id):
            schedules.advance(tx, dag_id)
            latest = tx.engine.dag(dag_id).latest
            if latest and latest.graph.spec.schedule.assets:
                assets.create_due_runs(tx, dag_id)
    return bool(poked)


def _pause_if_failing(state: SchedulerState, tx: Transaction, run: Run) -> None:
    limit = run.spec.max_consecutive_failed_runs
    if limit > 0 and was_failed_by_a_task(run) and not run.owner:
        states = state_reads.last_states(tx.connection, run.dag_id, limit)
        if list(states).count(RunState.FAILED) == limit:
            log.warning("Pausing %s after %d failed runs in a row", run.dag_id, limit)
            state.catalog.pause(tx, run.dag_id, True)


def _tell_owners(state: SchedulerState, tx: Transaction, effects: Effects) -> None:
    changed: defaultdict[str, list[Instance]] = defaultdict(list)
    for instance in effects.instances:
        if owner := instance.run.owner:
            changed[owner].append(instance)
    for owner, instances in changed.items():
        order = Changes(
            tuple(InstanceChange(key_of(i), i.state, i.try_number, i.cause) for i in instances),
            tuple(key_of(i) for i in effects.dropped if i.run.owner == owner),
        )
        state.roster.order(tx, owner, order)
