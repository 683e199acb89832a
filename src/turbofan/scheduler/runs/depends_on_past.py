"""`depends_on_past`: telling the core about previous runs, which it may no longer hold."""

from turbofan.core.model import Node, Run
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.turn import Turn
from turbofan.store.runs import backfills, state_reads
from turbofan.store.runs.state_reads import RunRow


def answer(turn: Turn) -> bool:
    """Returns whether the core was told anything."""
    world = turn.engine.world
    asking, world.asking_past = world.asking_past, {}
    changed, turn.state.past_changed = turn.state.past_changed, set()
    for dag_id in changed:
        for active in world.dag(dag_id).active.values():
            asking.update((run, None) for run in active if run.past_waiters)
    for run in asking:
        with Blame(run.dag_id, run.run_id):
            _answer(turn, run)
    return bool(asking)


def _answer(turn: Turn, run: Run) -> None:
    is_first = _opens_backfill(turn, run)
    previous = None if is_first else state_reads.previous_run(turn.connection, run)
    unmet = {
        node.vertex.spec.task_id
        for node in run.past_waiters
        if previous and not _is_met(turn, node, previous)
    }
    turn.engine.set_past(run, previous.run_id if previous else None, unmet)


def _opens_backfill(turn: Turn, run: Run) -> bool:
    first = run.backfill and backfills.first_date(turn.connection, run.backfill.id)
    return first is not None and first == run.slot.logical_date


def _is_met(turn: Turn, node: Node, previous: RunRow) -> bool:
    task, connection = node.vertex.spec, turn.connection
    if not state_reads.has_task(connection, previous.id, task.task_id):
        if task.start_date and previous.logical_date < task.start_date:
            return True
        return task.ignore_first_depends_on_past and not state_reads.ran_before(
            connection, node.run, task.task_id
        )
    after = node.vertex.children if task.wait_for_downstream else []
    return not any(
        state_reads.has_unsuccessful(connection, previous.id, vertex.spec.task_id)
        for vertex in (node.vertex, *after)
    )
