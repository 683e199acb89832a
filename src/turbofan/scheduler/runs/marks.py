"""Marking and cancelling runs and task instances."""

from collections.abc import Iterable

from turbofan.core import edits
from turbofan.core.graph import relatives
from turbofan.core.model import Instance
from turbofan.core.states import FINISHED, RUN_FINISHED, RunState, TaskState
from turbofan.errors import Conflict
from turbofan.protocol.commands import MarkRun, MarkTasks, Touched
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs import clear
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.runs.subjects import Subjects, hand_to_server_if_orphaned, require_executor
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.tasks import streams, taskdata


@handles(MarkTasks)
def mark_tasks(
    tx: Transaction, command: MarkTasks, *, loader: RunLoader, roster: Roster
) -> list[Touched]:
    state, subjects = TaskState(command.state), Subjects(tx, loader, command.dry_run)

    def changes(instance: Instance) -> bool:
        if command.only_unfinished:
            return instance.state not in FINISHED
        return instance.halted or instance.state not in (state, TaskState.REMOVED)

    chosen = {
        run: changing
        for run, instances in subjects.select(command.selection).items()
        if (changing := list(filter(changes, instances)))
    }
    touched, versions = [], {}
    for run, instances in chosen.items():
        require_executor(roster, run)
        versions[run], going_on = clear.after_mark(tx, roster, subjects, run, instances, state)
        touched += subjects.touched(instances) + going_on
    if not command.dry_run:
        for run, instances in chosen.items():
            tx.engine.mark(run, instances, state, f"marked as {state}")
            if state is TaskState.SUCCESS:
                forget_state(tx, instances)
            hand_to_server_if_orphaned(tx, roster, run)
            tx.engine.rebind(run, versions[run])
    return touched


@handles(MarkRun)
def mark_run(
    tx: Transaction, command: MarkRun, *, loader: RunLoader, roster: Roster
) -> list[Touched]:
    subjects = Subjects(tx, loader, command.dry_run)
    run, state = subjects.run(command.dag_id, command.run_id), RunState(command.state)
    if command.only_unfinished and run.state in RUN_FINISHED:
        raise Conflict(f"Run '{run.run_id}' has already ended in the state {run.state}.")
    if state is RunState.QUEUED:
        require_executor(roster, run)
    instances = [] if state is RunState.QUEUED else edits.marking(run, state)
    touched = subjects.touched(instances)
    if not command.dry_run:
        tx.engine.mark_run(run, state, f"marked as {state}")
        if state is RunState.SUCCESS:
            forget_state(tx, instances)
        hand_to_server_if_orphaned(tx, roster, run)
    return touched


def forget_checkpoints(tx: Transaction, stream: Instance) -> bool:
    """Unless "Retry failed items", on this stream or on one before it, may still need them."""
    above = relatives([stream.node.vertex], upstream=True)
    earlier = [vertex.spec.task_id for vertex in above if vertex.spec.stream]
    if streams.has_failed_items(tx.connection, stream.key) or (
        earlier and streams.any_has_failed_items(tx.connection, stream.run.id, earlier)
    ):
        return False
    streams.delete_checkpoints(tx.connection, [stream.key])
    return True


def forget_state(tx: Transaction, succeeded: Iterable[Instance]) -> None:
    """Delete a stream's checkpoints and, with `clear_on_success`, any task's state."""
    for instance in succeeded:
        is_needed = bool(instance.spec.stream) and not forget_checkpoints(tx, instance)
        if tx.options.clears_state_on_success and not is_needed:
            taskdata.clear_task_state(tx.connection, *instance.key)
