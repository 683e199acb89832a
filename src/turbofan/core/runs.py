"""The life of a run.

Its task instances are made, it starts, and in the end the tasks that have no downstream task decide
whether it has succeeded.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from turbofan.core import advance, alarms, attempts, run_gate
from turbofan.core.effects import Notify, RunTrigger
from turbofan.core.model import UNMAPPED, HeldSlots, Instance, Run, TaskNode, Version
from turbofan.core.rules import BROKEN, PENDING
from turbofan.core.spec import TaskSpec
from turbofan.core.states import FINISHED, RUN_FINISHED, RunCause, RunState, RunType, TaskState
from turbofan.core.timers import after
from turbofan.core.world import World


def add(world: World, run: Run, map_index: int) -> None:
    run.queued_at = world.now
    prepare(world, run)
    _populate(world, run, map_index)
    world.effects.runs[run] = None
    world.effects.queued_runs.append(run)
    run_gate.enqueue(world, run)


def prepare(world: World, run: Run) -> None:
    """Enter a run with a node for each task, and no instances yet."""
    world.runs[run.id] = run.dag.runs[run.run_id] = run
    run.limit.capacity = run.spec.max_active_tasks
    run.counts.clear()
    run.past_waiters.clear()
    run.nodes = {name: TaskNode(run, vertex) for name, vertex in run.version.graph.tasks.items()}
    for node in run.nodes.values():
        for child in node.vertex.counted_children:
            run.node(child).upstream.replace(0, PENDING)
    alarms.arm(world, run)


def restore(world: World, run: Run, stored: Iterable[tuple[Instance, HeldSlots]]) -> None:
    """Go on with a prepared run. Each instance comes with the slots that it held."""
    for instance, held in stored:
        world.attach(instance)
        world.gate.restore(instance, held)
        world.set_due(instance, instance.due)
        if instance.attempt:
            world.attempts[instance.attempt.id] = instance
            run.live_attempts += 1
        if instance.deferral and not (instance.deferral.is_over or instance.deferral.awaits_input):
            world.triggers[instance.deferral.id] = instance
            world.effects.commands.append(RunTrigger(instance, instance.deferral))
        if instance.state is TaskState.SCHEDULED:
            world.gate.enqueue(instance)
        world.to_judge.append(instance)
    if run.state is RunState.RUNNING or run.live_attempts:
        run_gate.occupy(run)
    if run.state is RunState.QUEUED:
        run_gate.enqueue(world, run)
    elif deadline := _deadline(run):
        world.run_timers.set(deadline, run.id)
    world.to_review[run] = None


def start(world: World, run: Run) -> None:
    latest = run.dag.latest
    if latest and not run.owner and not run.clear_number:
        rebind(world, run, latest)
    run_gate.admit(run)
    # A `turbofan run` that starts at once may use the parse that it began with.
    if not (run.owner and run.fresh_after and run.queued_at == world.now):
        run.fresh_after = world.now
    run.start_date = world.now
    # A cleared run that is on an older version stays there, or it would run tasks that the
    # clear's preview did not list.
    run.has_own_graph = bool(run.clear_number and latest and latest.id != run.version.id)
    _set_state(world, run, RunState.RUNNING, "admitted")
    world.effects.started_runs.append(run)
    if deadline := _deadline(run):
        world.run_timers.set(deadline, run.id)
    world.to_judge.extend(run.instances())


def review(world: World, run: Run) -> None:
    """End a run that is over, and forget one that has ended and has no process left."""
    if world.runs.get(run.id) is not run:
        return
    if run.spec.alarms and run.state not in RUN_FINISHED:
        alarms.ring(world, run)
    if run.state is RunState.RUNNING:
        _conclude_if_over(world, run)
    run_gate.release_if_idle(world, run)
    if run.state in RUN_FINISHED and not run.live_attempts:
        forget(world, run)


def end(world: World, run: Run, state: RunState, code: RunCause, cause: str = "") -> None:
    if run.state is RunState.QUEUED:
        run_gate.withdraw(run)
        world.to_admit[run.dag] = None
    run.end_date = run.end_date or world.now
    run.verdict, run.cause_code = None, code
    run.past_waiters.clear()
    _set_state(world, run, state, cause or code.value)
    world.effects.finished_runs.append(run)


def was_failed_by_a_task(run: Run) -> bool:
    """As opposed to a user, a timeout or a deadlock."""
    return run.cause_code in (RunCause.TASK_FAILURE, RunCause.FAIL_FAST)


def abort(world: World, run: Run, cause: str) -> None:
    """Fail a run at once, teardowns and all."""
    if run.state not in RUN_FINISHED:
        attempts.halt(world, run, cause, teardowns=True)
        end(world, run, RunState.FAILED, RunCause.ABORTED, cause)


def requeue(world: World, run: Run, cause: str) -> None:
    """Send a finished run back through the gate."""
    if run.state in RUN_FINISHED:
        run.clear_number += 1
        run.queued_at = run.alarms_checked_at = world.now
        alarms.arm(world, run)
        run.start_date = run.end_date = run.fresh_after = run.cause_code = None
        _set_state(world, run, RunState.QUEUED, cause)
        world.effects.queued_runs.append(run)
        run_gate.enqueue(world, run)
        # A run from another engine may be older than some of its DAG's tasks.
        _populate(world, run)


def reconsider(world: World, run: Run, cause: str) -> None:
    """Decide a finished run's state again. It keeps its times, unless it has tasks to run."""
    if run.state not in RUN_FINISHED:
        return
    state, code = _result(run)
    if any(count for left, count in run.counts.items() if left not in FINISHED):
        requeue(world, run, cause)
    elif state is not run.state:
        end(world, run, state, code)


def forget(world: World, run: Run) -> None:
    if run.state is RunState.QUEUED:
        run_gate.withdraw(run)
    del world.runs[run.id], run.dag.runs[run.run_id]
    world.effects.released_runs.append(run)


def rebind(world: World, run: Run, version: Version) -> None:
    """Move a run to another version of its DAG, unless it has tasks under way."""
    if version != run.version and run.state is not RunState.RUNNING and not run.live_attempts:
        replace_version(world, run, version)


def replace_version(world: World, run: Run, version: Version) -> None:
    world.effects.runs[run] = None
    if version.graph is run.version.graph:
        run.version = version
        return
    instances = run.instances()
    for instance in instances:
        vertex = version.graph.tasks.get(instance.spec.task_id)
        is_gone = not vertex or (vertex.spec.length is None and instance.map_index != UNMAPPED)
        if is_gone and instance.state is not TaskState.REMOVED:
            attempts.impose(world, instance, TaskState.REMOVED, "it is no longer in the DAG")
    run.version = version
    prepare(world, run)
    for instance in instances:
        if node := run.nodes.get(instance.spec.task_id):
            instance.node = node
            world.attach(instance)
            if instance.state is TaskState.NONE:
                instance.max_tries = instance.try_number + instance.spec.retries
                world.touch(instance)
    _populate(world, run)


def _populate(world: World, run: Run, map_index: int = UNMAPPED) -> None:
    for task in missing_tasks(run, run.version):
        for index in [map_index] if task.length is None else first_indexes(task):
            world.create(run.nodes[task.task_id], index)


def missing_tasks(run: Run, version: Version) -> list[TaskSpec]:
    """The tasks that a run gets new instances of when it goes on in this version."""
    is_moving = version.graph is not run.version.graph

    def is_missing(task: TaskSpec) -> bool:
        node = run.nodes.get(task.task_id)
        if node is None or not node.instances:
            return True
        # The instances of a task that is no longer mapped are removed when the run moves.
        return task.length is None and all(
            i.map_index != UNMAPPED and (is_moving or i.state is TaskState.REMOVED)
            for i in node.instances.values()
        )

    date = run.slot.logical_date
    tasks = version.graph.spec.tasks
    return [task for task in tasks if is_in_dates(task, run.run_type, date) and is_missing(task)]


def first_indexes(task: TaskSpec) -> Sequence[int]:
    """A map that is wide, or whose length is not yet known, begins as a placeholder."""
    length = task.length if isinstance(task.length, int) else 0
    return range(length) if 0 < length <= 10 * advance.GROWTH_STEP else [UNMAPPED]


def is_in_dates(task: TaskSpec, run_type: RunType, date: datetime | None) -> bool:
    if date is None or run_type is RunType.BACKFILL:
        return True
    return (task.start_date or date) <= date <= (task.end_date or date)


def _deadline(run: Run) -> datetime | None:
    if run.spec.run_timeout_s is None or run.start_date is None:
        return None
    return after(run.start_date, run.spec.run_timeout_s)


def _conclude_if_over(world: World, run: Run) -> None:
    unfinished = sum(count for state, count in run.counts.items() if state not in FINISHED)
    if unfinished and (deadline := _deadline(run)) and deadline <= world.now:
        for instance in attempts.halting(run, teardowns=True):
            attempts.impose(world, instance, TaskState.SKIPPED, "the run timed out", halted=True)
        end(world, run, RunState.FAILED, RunCause.TIMED_OUT)
    elif not unfinished and run.verdict:
        assert run.cause_code
        end(world, run, run.verdict, run.cause_code, run.cause)
    elif run.live_attempts:
        return
    elif not unfinished:
        end(world, run, *_result(run))
    elif unfinished == run.counts[TaskState.NONE] and not _awaits_outside(world, run):
        end(world, run, RunState.FAILED, RunCause.DEADLOCK)


def _result(run: Run) -> tuple[RunState, RunCause]:
    """A leaf that runs whatever came before it hides a failure, but never work left undone."""
    is_broken = any(run.node(leaf).mask & BROKEN for leaf in run.version.graph.leaves)
    may_be_halted = run.counts[TaskState.SKIPPED] or run.counts[TaskState.FAILED]
    if is_broken or (may_be_halted and any(i.halted for i in run.instances())):
        return RunState.FAILED, RunCause.TASK_FAILURE
    return RunState.SUCCESS, RunCause.SUCCESS


def _awaits_outside(world: World, run: Run) -> bool:
    return bool(run.past_waiters) or any(node.run is run for node in world.growing)


def _set_state(world: World, run: Run, state: RunState, cause: str) -> None:
    # Cancelling a backfill must not call `on_failure_callback` for each run that never started.
    is_withdrawn = run.state is RunState.QUEUED and state in RUN_FINISHED
    run.state, run.cause = state, cause
    world.effects.runs[run] = None
    world.to_review[run] = None
    if state in run.spec.hooked_states and not is_withdrawn:
        world.effects.commands.append(Notify(run, None, state, cause))
