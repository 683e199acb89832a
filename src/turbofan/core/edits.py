"""What users do to runs: select task instances, clear them, mark them."""

from collections.abc import Iterable, Sequence

from turbofan.core import attempts, runs
from turbofan.core.graph import Vertex, relatives
from turbofan.core.model import UNMAPPED, Instance, Run
from turbofan.core.rules import BROKEN
from turbofan.core.states import FINISHED, RUN_FINISHED, RunCause, RunState, TaskState
from turbofan.core.world import World


def select(
    run: Run, tasks: Iterable[tuple[str, int | None]] | None, *, upstream: bool, downstream: bool
) -> list[Instance]:
    """The named instances and their relatives. In a mapped group, only those of the same index."""
    if tasks is None:
        return run.instances()
    graph = run.version.graph
    wanted: dict[Vertex, set[int | None]] = {}
    for task_id, index in tasks:
        if vertex := graph.tasks.get(task_id):
            wanted.setdefault(vertex, set()).add(None if index == UNMAPPED else index)
    for vertex, indexes in [(vertex, set(indexes)) for vertex, indexes in wanted.items()]:
        for other in _kin(run, vertex, upstream=upstream, downstream=downstream):
            wanted.setdefault(other, set()).update(
                indexes if vertex.shares_mapped_group(other) else [None]
            )
    return [
        instance
        for vertex in graph.tasks.values()
        if (indexes := wanted.get(vertex, set()))
        for instance in run.node(vertex).instances.values()
        if None in indexes or instance.map_index in indexes or _stands_for(instance, indexes)
    ]


def _stands_for(instance: Instance, indexes: set[int | None]) -> bool:
    """A plain task stands for every index, and a map that ended unexpanded for those it lacks.

    A map that has yet to grow does not, or marking one index would end all that are to come.
    """
    if instance.map_index != UNMAPPED:
        return False
    if not instance.is_placeholder:
        return True
    return instance.state in FINISHED and not indexes <= instance.node.instances.keys()


def _kin(run: Run, vertex: Vertex, *, upstream: bool, downstream: bool) -> list[Vertex]:
    """A task's relatives, with the setups and teardowns that the work among them needs."""
    above = list(relatives([vertex], upstream=True)) if upstream else []
    below = list(relatives([vertex], upstream=False)) if downstream else []
    if not upstream and not downstream:
        return []
    tasks = run.version.graph.tasks
    work = [v for v in (vertex, *below) if not v.spec.is_setup and not v.spec.is_teardown]
    setups = [tasks[name] for task in work for name in task.spec.setups]
    setups += [other for other in (vertex, *above) if other.spec.is_setup]
    teardowns = [child for setup in setups for child in setup.children if child.spec.is_teardown]
    return [*above, *below, *setups, *teardowns]


def is_undone(instance: Instance) -> bool:
    """It has failed, or a failure or the end of its run has kept it from doing its work."""
    if instance.state in FINISHED:
        return bool(instance.bit & BROKEN)
    return instance.run.state in RUN_FINISHED


def clearable(instances: Sequence[Instance]) -> list[Instance]:
    """Not the removed ones, unless they are all that a map has, and so its only way to regrow."""
    emptied = {
        node
        for node in {instance.node for instance in instances}
        if node.vertex.spec.length is not None
        and all(other.state is TaskState.REMOVED for other in node.instances.values())
    }
    return [i for i in instances if i.state is not TaskState.REMOVED or i.node in emptied]


def clear(world: World, run: Run, instances: Sequence[Instance], cause: str) -> None:
    if not instances:
        return
    runs.requeue(world, run, cause)
    run.verdict = run.cause_code = None
    run.fresh_after = world.now
    world.effects.runs[run] = None
    for instance in instances:
        attempts.reset(world, instance, cause)
    for node in dict.fromkeys(instance.node for instance in instances):
        node.length = None
        for vertex in (*node.vertex.children, *node.vertex.watchers):
            dependant = run.node(vertex)
            if node.vertex in vertex.sources:
                dependant.length = None
            # What was only waiting at the gate must not run ahead of what it now depends on.
            for waiter in [w for line in dependant.lines.values() for w in line.waiting.values()]:
                if not waiter.try_open:
                    world.gate.withdraw(waiter)
                    world.move(waiter, TaskState.NONE, "a task before it was cleared")
                    world.to_judge.append(waiter)


def blocked_by(run: Run, instances: Sequence[Instance], state: TaskState) -> list[Instance]:
    """The failed and halted instances after these, which get another chance from this mark."""
    named = [(instance.spec.task_id, instance.map_index) for instance in instances]
    marked = set(instances)
    after = relatives({instance.node.vertex for instance in instances}, upstream=False)
    return [
        other
        for other in select(run, named, upstream=False, downstream=True)
        if other.bit & BROKEN and other.node.vertex in after and other not in marked
        # Failing a task must not set a cancelled run going again.
        if not (other.halted and state is TaskState.FAILED)
    ]


def mark(
    world: World, run: Run, instances: Sequence[Instance], state: TaskState, cause: str
) -> None:
    if not instances:
        return
    clear(world, run, blocked_by(run, instances, state), cause)
    for instance in instances:
        attempts.impose(world, instance, state, cause)
        attempts.announce_mark(world, instance)
    runs.reconsider(world, run, cause)


def _spares_teardowns(run: Run) -> bool:
    return run.state is RunState.RUNNING and run.verdict is None


def marking(run: Run, state: RunState) -> list[Instance]:
    """The instances that marking a run changes."""
    spare_teardowns = _spares_teardowns(run)
    if state is RunState.FAILED:
        return attempts.halting(run, teardowns=not spare_teardowns)
    return [
        instance
        for instance in run.instances()
        if instance.state not in (TaskState.SUCCESS, TaskState.REMOVED)
        and not (spare_teardowns and instance.spec.is_teardown)
    ]


def mark_run(world: World, run: Run, state: RunState, cause: str) -> None:
    """End a run. One that is running first runs its teardowns, unless it is marked twice."""
    spare_teardowns = _spares_teardowns(run)
    started = [instance for instance in run.instances() if instance.state in attempts.IN_FLIGHT]
    if state is RunState.SUCCESS:
        for instance in marking(run, state):
            attempts.impose(world, instance, TaskState.SUCCESS, cause)
    attempts.halt(world, run, cause, teardowns=not spare_teardowns)
    # As in Airflow, listeners hear only of the tasks that were stopped.
    for instance in started:
        if instance.state in FINISHED:
            attempts.announce_mark(world, instance)
    if any(count for left, count in run.counts.items() if left not in FINISHED):
        run.verdict, run.cause_code, run.cause = state, RunCause.MARKED, cause
        world.effects.runs[run] = None
    elif run.state is not state:
        runs.end(world, run, state, RunCause.MARKED, cause)


def skip_downstream(world: World, gate: Instance, task_ids: Iterable[str]) -> None:
    for task_id in task_ids:
        node = gate.run.nodes.get(task_id)
        for instance in list(node.instances.values()) if node else ():
            is_pending = instance.state not in FINISHED and instance.state is not TaskState.RUNNING
            # As in Airflow, the skip also replaces an earlier verdict on a task that never ran.
            never_ran = instance.state is TaskState.UPSTREAM_FAILED
            if is_pending or instance.halted or (never_ran and instance.map_index == UNMAPPED):
                cause = f"'{gate.spec.task_id}' skipped it"
                attempts.impose(world, instance, TaskState.SKIPPED, cause)
