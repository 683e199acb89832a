"""A run takes its graph from the parse that its tasks get their code from.

The served graph can be older than the file, after an edit or when the tasks follow the clock or a
table. So the first attempts of a run tell the scheduler what their parse made of the DAG. If that
differs, the run moves to it, and what the core had decided on the old graph is decided again.
"""

from turbofan.core import attempts, runs
from turbofan.core.model import Attempt, Instance, Run, Version
from turbofan.core.spec import DagSpec, TaskSpec
from turbofan.core.states import RunState, TaskState
from turbofan.core.world import World

_CAUSE = "the run has moved to the version that its own parse gave"
_ADMITTED = (TaskState.SCHEDULED, TaskState.QUEUED)
_BY_RULE = (TaskState.SKIPPED, TaskState.UPSTREAM_FAILED)


def is_awaited(run: Run) -> bool:
    return not run.has_own_graph and not run.spec.is_altered


def has_same_tasks(one: DagSpec, other: DagSpec) -> bool:
    """Whether the two would run the same instances in the same order."""
    return list(map(_place_in_graph, one.tasks)) == list(map(_place_in_graph, other.tasks))


def accept(world: World, run: Run, version: Version) -> None:
    """A run moves once at most, since some files give another graph each time."""
    run.has_own_graph = True
    instances = run.instances()
    if version.id == run.version.id or run.state is not RunState.RUNNING or run.verdict:
        return
    if any(map(_has_begun, instances)):
        return
    for instance in instances:
        if instance.state in _ADMITTED or _ended_without_a_process(instance):
            attempts.take_back(world, instance, _CAUSE)
    for node in run.nodes.values():
        world.growing.pop(node, None)
    runs.replace_version(world, run, version)
    world.to_judge.extend(run.instances())


def attempt_in_the_way(world: World) -> Attempt | None:
    """One that should give its place under `parallelism` to a DAG that has none.

    A large file takes seconds to parse, and the first attempts of its run do nothing meanwhile. The
    newest gives way. A run keeps at least one, or its parse might never be seen to its end.
    """
    gate = world.gate
    if gate.parallelism.room != 0:
        return None
    for instance in reversed(gate.parallelism.holders):
        run, attempt = instance.run, instance.attempt
        if attempt and not attempt.claimed and run.live_attempts > 1 and is_awaited(run):
            is_wanted = any(
                not line.share.dag.under_way
                and line.node.vertex.precedence >= instance.node.vertex.precedence
                for line in gate.lines_short_of_a_process(world.now)
            )
            return attempt if is_wanted else None
    return None


def _place_in_graph(task: TaskSpec) -> tuple[object, ...]:
    return task.task_id, task.upstream, task.trigger_rule, task.length, task.is_empty


def _has_begun(instance: Instance) -> bool:
    if instance.deferral or (instance.attempt and instance.attempt.claimed):
        return True
    return _is_of_this_start(instance) and not _ended_without_a_process(instance)


def _ended_without_a_process(instance: Instance) -> bool:
    was_empty = instance.spec.is_empty and instance.state is TaskState.SUCCESS
    return (was_empty or instance.state in _BY_RULE) and _is_of_this_start(instance)


def _is_of_this_start(instance: Instance) -> bool:
    """A run that was cleared keeps instances from its earlier starts."""
    began, run_began = instance.start_date, instance.run.start_date
    return began is not None and run_began is not None and began >= run_began
