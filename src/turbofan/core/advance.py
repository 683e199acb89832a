"""Deciding what becomes of a task instance that waits for its upstream tasks.

It may be skipped or marked `upstream_failed` without running, be expanded into the instances of a
map, or go to the task gate to wait for slots.
"""

from turbofan.core import attempts, readiness
from turbofan.core.model import UNMAPPED, Instance, TaskNode
from turbofan.core.rules import Readiness
from turbofan.core.spec import DEFAULT_POOL
from turbofan.core.states import RunState, TaskState
from turbofan.core.world import WAITING, World

GROWTH_STEP = 100
"""A wide map gets this many instances in each commit, so that it holds up nothing else."""
MAX_INSTANCES = 1_000_000
"""Of one map. A cross product of three modest lists could otherwise use up all memory."""


def advance(world: World, instance: Instance, *, past_is_met: bool = False) -> None:
    node, task = instance.node, instance.spec
    if node.run.state is not RunState.RUNNING or instance.attempt is not None or task.is_held:
        return
    if instance.state in (TaskState.DEFERRED, TaskState.AWAITING_INPUT):
        attempts.resume_if_over(world, instance)
        return
    if instance.state not in WAITING or node.instances.get(instance.map_index) is not instance:
        return
    if instance.due and instance.due > world.now:
        return

    verdict, cause, _ = readiness.judge(instance)
    if verdict is Readiness.SKIP:
        world.move(instance, TaskState.SKIPPED, cause)
    elif verdict is Readiness.UPSTREAM_FAILED:
        world.move(instance, TaskState.UPSTREAM_FAILED, cause)
    elif verdict is Readiness.WAIT:
        return
    elif task.depends_on_past and not past_is_met:
        node.run.past_waiters.setdefault(node, {})[instance] = None
        world.asking_past[node.run] = None
    elif task.length is not None and node.length is None:
        _measure(world, instance, readiness.length(node.run, task.length) or 0)
    elif instance.is_placeholder:
        _expand(world, instance)
    elif task.is_empty and task.pool == DEFAULT_POOL and not task.further_pools:
        attempts.succeed_without_process(world, instance)
    else:
        attempts.schedule(world, instance, "its dependencies are met")


def grow(world: World, node: TaskNode) -> None:
    """Give an expanding map its next instances. Its placeholder goes with the last of them."""
    placeholder = node.instances.get(UNMAPPED)
    if not node.length or placeholder is None or placeholder.state is not TaskState.NONE:
        world.growing.pop(node, None)
        world.to_review[node.run] = None
        if placeholder:
            # The map was cleared. Its expansion starts again once its new length is known.
            world.to_judge.append(placeholder)
        return
    stop = min(node.grown + GROWTH_STEP, node.length)
    _fill(world, node, range(node.grown, stop))
    node.grown = stop
    if stop == node.length:
        world.growing.pop(node, None)
        world.drop(placeholder)


def _expand(world: World, placeholder: Instance) -> None:
    node = placeholder.node
    if not node.length:
        world.move(placeholder, TaskState.SKIPPED, "it is mapped over nothing")
    elif node not in world.growing:
        node.grown = 0
        world.growing[node] = None
        grow(world, node)


def _measure(world: World, instance: Instance, length: int) -> None:
    if length > MAX_INSTANCES:
        cause = (
            f"its map would have {length:,} instances, and the limit is {MAX_INSTANCES:,}. "
            "Use .stream() in place of .expand()"
        )
        world.move(instance, TaskState.FAILED, cause)
    else:
        _resize(world, instance.node, length)
        world.to_judge.append(instance)


def _resize(world: World, node: TaskNode, length: int) -> None:
    """Take in a map's length, which may have changed since its instances were made."""
    node.length = length
    for instance in list(node.instances.values()):
        if instance.map_index >= length and instance.state is not TaskState.REMOVED:
            attempts.impose(world, instance, TaskState.REMOVED, "its map has become shorter")
        elif 0 <= instance.map_index < length and instance.state is TaskState.REMOVED:
            attempts.reset(world, instance, "its map has become longer")
    if UNMAPPED not in node.instances:
        _fill(world, node, range(length))


def _fill(world: World, node: TaskNode, indexes: range) -> None:
    for index in indexes:
        if index not in node.instances:
            world.create(node, index)
