"""All of the core's state, and the only place where a task instance changes state."""

from collections import deque
from collections.abc import Callable
from datetime import datetime

from turbofan.core.effects import Effects
from turbofan.core.model import UNMAPPED, Dag, Instance, Run, TaskNode
from turbofan.core.rules import PENDING
from turbofan.core.states import FINISHED, TRANSITIONS, RunState, TaskState
from turbofan.core.task_gate import TaskGate
from turbofan.core.timers import Timers

WAITING = frozenset({TaskState.NONE, TaskState.UP_FOR_RETRY, TaskState.UP_FOR_RESCHEDULE})
"""The states in which an instance depends on its relatives."""


class IllegalTransition(Exception):
    pass


class World:
    def __init__(self, now: datetime, parallelism: int, new_id: Callable[[], str]) -> None:
        self.now = now
        self.new_id = new_id
        self.gate = TaskGate(parallelism)
        self.dags: dict[str, Dag] = {}
        self.runs: dict[int, Run] = {}
        self.attempts: dict[str, Instance] = {}
        self.triggers: dict[str, Instance] = {}
        self.has_server = False
        self.effects = Effects()

        self.to_judge: deque[Instance] = deque()
        self.to_review: dict[Run, None] = {}
        self.to_admit: dict[Dag, None] = {}
        self.growing: dict[TaskNode, None] = {}
        self.asking_past: dict[Run, None] = {}

        self.instance_timers: Timers[tuple[int, str, int]] = Timers(self._is_due_at)
        self.run_timers: Timers[int] = Timers(lambda run_id, _: run_id in self.runs)

    def dag(self, dag_id: str) -> Dag:
        if dag_id not in self.dags:
            self.dags[dag_id] = Dag(dag_id)
        return self.dags[dag_id]

    def find(self, key: tuple[int, str, int]) -> Instance | None:
        run = self.runs.get(key[0])
        node = run.nodes.get(key[1]) if run else None
        return node.instances.get(key[2]) if node else None

    def create(self, node: TaskNode, map_index: int) -> Instance:
        instance = Instance(node, map_index, max_tries=node.vertex.spec.retries)
        self.attach(instance)
        self.touch(instance)
        self.to_judge.append(instance)
        return instance

    def attach(self, instance: Instance) -> None:
        instance.node.instances[instance.map_index] = instance
        instance.run.counts[instance.state] += 1
        self._recount(instance, 0, instance.bit)

    def drop(self, instance: Instance) -> None:
        """Forget the placeholder of a map that has expanded."""
        del instance.node.instances[instance.map_index]
        instance.run.counts[instance.state] -= 1
        self.effects.instances.pop(instance, None)
        self.effects.dropped.append(instance)
        self.to_review[instance.run] = None
        self._recount(instance, instance.bit, 0)

    def touch(self, instance: Instance) -> None:
        self.effects.instances[instance] = None

    def move(self, instance: Instance, state: TaskState, cause: str, halted: bool = False) -> None:
        old, old_bit, run = instance.state, instance.bit, instance.run
        if state not in TRANSITIONS[old]:
            raise IllegalTransition(f"{instance!r} cannot become {state} ({cause})")
        instance.state, instance.cause, instance.halted = state, cause, halted
        run.counts[old] -= 1
        run.counts[state] += 1
        self.touch(instance)
        self.to_review[run] = None
        if state in FINISHED:
            instance.end_date = instance.end_date or self.now
            instance.start_date = instance.start_date or self.now
            instance.try_open = False
            instance.due = None
            self.effects.finished.append(instance)
        if (bit := instance.bit) != old_bit:
            self._recount(instance, old_bit, bit)
        for child in instance.node.vertex.eager_children:
            self.wake(run.node(child))

    def set_due(self, instance: Instance, when: datetime | None) -> None:
        instance.due = when
        if when:
            self.instance_timers.set(when, instance.key)

    def wake(self, node: TaskNode) -> None:
        if node.run.state is RunState.RUNNING and node.mask & PENDING:
            self.to_judge.extend(i for i in node.instances.values() if i.state in WAITING)

    def _recount(self, instance: Instance, old: int, new: int) -> None:
        node = instance.node
        run, vertex = node.run, node.vertex
        before = node.mask
        node.states.replace(old, new)
        if node.mask != before:
            for child in map(run.node, vertex.counted_children):
                seen = child.upstream.mask
                child.upstream.replace(before, node.mask)
                if child.upstream.mask != seen:
                    self.wake(child)
            for watcher in vertex.watchers:
                self.wake(run.node(watcher))
        if not old:
            return
        for neighbour in map(run.node, vertex.group_watchers):
            if instance.map_index == UNMAPPED:
                self.wake(neighbour)
                continue
            for index in (instance.map_index, UNMAPPED):
                if other := neighbour.instances.get(index):
                    self.to_judge.append(other)
            if node.mask != before and not node.mask & PENDING:
                self.wake(neighbour)

    def _is_due_at(self, key: tuple[int, str, int], when: datetime) -> bool:
        instance = self.find(key)
        return instance is not None and instance.due == when
