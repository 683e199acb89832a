"""What follows from the core's effects: rows to write, orders to give, runs to create."""

import logging
from collections import defaultdict

from turbofan.core.effects import (
    CancelTrigger,
    Effects,
    KillAttempt,
    Launch,
    Notify,
    RunTrigger,
)
from turbofan.core.model import Instance, Run
from turbofan.core.runs import was_failed_by_a_task
from turbofan.core.states import RunState, TaskState
from turbofan.protocol.work import Changes, InstanceChange
from turbofan.scheduler.admin import catalog
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.runs import assets, backfills, depends_on_past
from turbofan.scheduler.turn import Turn
from turbofan.scheduler.workers.grants import key_of
from turbofan.store.runs import state_reads, state_writes
from turbofan.store.tasks import streams

log = logging.getLogger(__name__)


def flush(turn: Turn) -> None:
    with Blame():
        if effects := turn.engine.settle():
            turn.changed = True
            _carry_out(turn, effects)


def _carry_out(turn: Turn, effects: Effects) -> None:
    state = turn.state
    for command in effects.commands:
        if isinstance(command, Launch):
            with Blame(command.instance.run.dag_id, command.instance.run.run_id):
                state.dispatcher.launch(turn, command)
    _write(turn, effects)
    for command in effects.commands:
        match command:
            case KillAttempt():
                state.dispatcher.kill(turn, command.attempt)
            case RunTrigger():
                state.triggers.add(command.deferral.id)
            case CancelTrigger():
                state.triggers.cancel(turn, command)
            case Notify():
                with Blame(command.run.dag_id, command.run.run_id):
                    state.callbacks.add(turn, command)
    _discard_results(turn, effects)
    state.statistics.observe(effects)
    state.pools.observe(turn, effects)
    _tell_owners(turn, effects)
    state.past_changed.update(instance.run.dag_id for instance in effects.finished)
    state.past_changed.update(run.dag_id for run in effects.runs)
    for run in effects.finished_runs:
        with Blame(run.dag_id, run.run_id):
            _pause_if_failing(turn, run)
    for run in effects.released_runs:
        turn.sequences.forget_run(run.id)
        state.schedules.poke(run.dag_id)
        backfills.complete_if_done(turn, run)
        turn.after_commit.append(run.dismantle)
    if effects.released_runs:
        state.wake_awaiting()


def _write(turn: Turn, effects: Effects) -> None:
    connection, cipher = turn.connection, turn.database.cipher
    if not turn.state.faults.are_recent:
        state_writes.write_effects(connection, cipher, effects, turn.now, turn.revision)
        return
    # Slower, but it shows whose rows the store refuses.
    for run, rows in effects.rows_by_run().items():
        with Blame(run.dag_id, run.run_id):
            state_writes.write_effects(connection, cipher, rows, turn.now, turn.revision)


def _discard_results(turn: Turn, effects: Effects) -> None:
    removed = [instance for instance in effects.finished if instance.state is TaskState.REMOVED]
    # A placeholder has run if its task was not mapped in an earlier version of the DAG.
    removed += [instance for instance in effects.dropped if instance.try_number]
    if not removed:
        return
    state_writes.delete_xcoms(turn.connection, [instance.key for instance in removed])
    if stream_keys := [instance.key for instance in removed if instance.spec.stream]:
        streams.start_over(turn.connection, stream_keys)
    for run in {instance.run for instance in removed}:
        turn.sequences.forget_run(run.id)


def conclude(turn: Turn, *, housekeeping: bool) -> None:
    """End a turn with nothing left undone."""
    state = turn.state
    state.roster.patrol(turn)
    if housekeeping:
        state.dispatcher.resend_unclaimed(turn)
    turn.flush()
    while depends_on_past.answer(turn) | _create_runs(turn):
        turn.flush()
    state.triggers.assign(turn)
    state.callbacks.assign(turn)
    state.plans.assign(turn)


def _create_runs(turn: Turn) -> bool:
    schedules = turn.state.schedules
    poked = schedules.take_poked(turn.now)
    for dag_id in poked:
        with Blame(dag_id):
            schedules.advance(turn, dag_id)
            latest = turn.engine.world.dag(dag_id).latest
            if latest and latest.graph.spec.schedule.assets:
                assets.create_due_runs(turn, dag_id)
    return bool(poked)


def _pause_if_failing(turn: Turn, run: Run) -> None:
    limit = run.spec.max_consecutive_failed_runs
    if limit > 0 and was_failed_by_a_task(run) and not run.owner:
        states = state_reads.last_states(turn.connection, run.dag_id, limit)
        if list(states).count(RunState.FAILED) == limit:
            log.warning("Pausing %s after %d failed runs in a row", run.dag_id, limit)
            catalog.pause(turn, run.dag_id, True)


def _tell_owners(turn: Turn, effects: Effects) -> None:
    changed: defaultdict[str, list[Instance]] = defaultdict(list)
    for instance in effects.instances:
        if owner := instance.run.owner:
            changed[owner].append(instance)
    for owner, instances in changed.items():
        order = Changes(
            tuple(InstanceChange(key_of(i), i.state, i.try_number, i.cause) for i in instances),
            tuple(key_of(i) for i in effects.dropped if i.run.owner == owner),
        )
        turn.state.roster.order(turn, owner, order)
