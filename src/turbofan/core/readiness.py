"""Whether the states of a task instance's upstream tasks let it run. Nothing is changed here."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from turbofan.core import rules
from turbofan.core.graph import Vertex
from turbofan.core.model import UNMAPPED, Instance, Run, TaskNode
from turbofan.core.rules import BROKEN, PENDING, REMOVED, SKIPPED, SUCCESS, Readiness
from turbofan.core.spec import Length, Output
from turbofan.core.states import FINISHED, TaskState

_EAGER_RULES = ("one_success", "one_failed", "one_done")
_COMBINE: dict[str, Callable[[Iterable[int]], int]] = {
    "product": math.prod,
    "sum": sum,
    "shortest": min,
    "longest": max,
}


class Judgement(NamedTuple):
    verdict: Readiness
    cause: str = ""
    relatives: Iterable[Vertex] = ()
    """The tasks that the verdict rests on."""


_READY = Judgement(Readiness.RUN)


def judge(instance: Instance) -> Judgement:
    node = instance.node
    vertex, task = node.vertex, node.vertex.spec
    for gate in vertex.gates:
        if _has_skipped(node.run.node(gate), instance):
            return Judgement(Readiness.SKIP, f"'{gate.spec.task_id}' skipped it")

    setups = rules.all_success(seen(instance, vertex.far_setups))
    if setups in (Readiness.SKIP, Readiness.UPSTREAM_FAILED):
        return Judgement(setups, "a setup task that it needs did not succeed")
    verdict = _judge_rule(instance)
    if verdict is not Readiness.RUN:
        return Judgement(verdict, f"trigger rule {task.trigger_rule}", vertex.parents)
    if setups is Readiness.WAIT:
        return Judgement(setups, "its setup tasks must succeed", vertex.far_setups)
    if seen(instance, vertex.scope) & PENDING:
        return Judgement(Readiness.WAIT, "a teardown follows all work in its scope", vertex.scope)
    if task.length is not None and node.length is None:
        return _judge_sources(instance)
    return _READY


def seen(instance: Instance, relatives: Iterable[Vertex]) -> int:
    """The states of those instances of some tasks that bear on this one."""
    mask = 0
    for relative in relatives:
        other = instance.run.node(relative)
        if not instance.node.vertex.shares_mapped_group(relative):
            mask |= other.mask
        elif twin := other.instances.get(instance.map_index) or other.instances.get(UNMAPPED):
            mask |= twin.bit
        elif instance.map_index != UNMAPPED:
            mask |= PENDING if other.mask & PENDING else REMOVED
        elif not other.instances or instance.spec.trigger_rule in _EAGER_RULES:
            # Other placeholders expand as soon as the task before them has, and judge each index.
            mask |= other.mask
    return mask


def length(run: Run, formula: Length) -> int | None:
    """A map's length, or `None` if a task that it depends on left no output."""
    if isinstance(formula, int):
        return formula
    if isinstance(formula, Output):
        source = run.nodes.get(formula.task_id)
        if source is None:
            return None
        if source.vertex.spec.length is None:
            only = source.instances.get(UNMAPPED)
            return only.output_length if only else None
        lengths = [
            i.output_length for i in source.instances.values() if i.output_length is not None
        ]
        is_sharded = source.vertex.spec.stream and not source.vertex.spec.mapped_group
        return sum(lengths) if is_sharded else len(lengths)
    parts = [size for part in formula.parts if (size := length(run, part)) is not None]
    return _COMBINE[formula.how](parts) if len(parts) == len(formula.parts) else None


def _judge_rule(instance: Instance) -> Readiness:
    node = instance.node
    vertex, rule = node.vertex, node.vertex.spec.trigger_rule
    mask = node.upstream.mask | seen(instance, vertex.group_parents)
    if vertex.eager_parent:
        mask |= _as_eager_input(node.run.node(vertex.eager_parent))
    if (
        instance.map_index == UNMAPPED
        and rule in ("none_failed_min_one_success", "all_done_min_one_success")
        and any(UNMAPPED not in node.run.node(parent).instances for parent in vertex.group_parents)
    ):
        # The one success may come from inside the group, so each index must decide for itself.
        return Readiness.WAIT if mask & PENDING else Readiness.RUN
    setups = 0
    if rule == "all_done_setup_success" and not mask & PENDING:
        setups = seen(instance, (parent for parent in vertex.parents if parent.spec.is_setup))
    return rules.judge(rule, mask, setups)


def _as_eager_input(producer: TaskNode) -> int:
    """A producer that runs counts as a success. One that waits could be waiting for the very
    slots that the stream would take."""
    states = {instance.state for instance in producer.instances.values()}
    if states - FINISHED == {TaskState.RUNNING}:
        return producer.mask & ~PENDING | SUCCESS
    return producer.mask


def _judge_sources(instance: Instance) -> Judgement:
    run, sources = instance.run, instance.node.vertex.sources
    unexpanded = 0
    for source in map(run.node, sources):
        if source.mask & PENDING:
            return Judgement(Readiness.WAIT, "it is mapped over their results", sources)
        if whole := source.instances.get(UNMAPPED):
            unexpanded |= whole.bit
    if unexpanded & BROKEN:
        return Judgement(Readiness.UPSTREAM_FAILED, "the task that it is mapped over failed")
    if unexpanded & SKIPPED:
        return Judgement(Readiness.SKIP, "the task that it is mapped over was skipped")
    assert instance.spec.length is not None
    if length(run, instance.spec.length) is None:
        return Judgement(Readiness.UPSTREAM_FAILED, "the task that it is mapped over has no result")
    return _READY


def _has_skipped(gate: TaskNode, instance: Instance) -> bool:
    index = UNMAPPED if gate.vertex.spec.length is None else instance.map_index
    decider = gate.instances.get(index)
    return (
        decider is not None
        and decider.state in FINISHED
        and instance.spec.task_id in (decider.skips or ())
    )
