"""The relations between a DAG's tasks, worked out once for each version."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from msgspec.structs import replace

from turbofan.core.spec import Combined, DagSpec, Length, Output, TaskSpec


@dataclass(slots=True, eq=False)
class Vertex:
    """A task and its relatives. In a mapped group, an instance looks only at its own index."""

    spec: TaskSpec
    precedence: int = 1
    """Its priority against the tasks of other DAGs. See `_set_precedences`."""
    parents: list["Vertex"] = field(default_factory=list)
    children: list["Vertex"] = field(default_factory=list)
    group_parents: list["Vertex"] = field(default_factory=list)
    counted_children: list["Vertex"] = field(default_factory=list)
    """The children outside its mapped group. Their `upstream` masks count its states."""
    eager_parent: "Vertex | None" = None
    """The parent that need only be running. It is not counted, but watched."""
    eager_children: list["Vertex"] = field(default_factory=list)

    far_setups: list["Vertex"] = field(default_factory=list)
    """Setups that it needs but that are not its parents."""
    scope: list["Vertex"] = field(default_factory=list)
    """Of a teardown: the work between its setups and itself."""
    gates: list["Vertex"] = field(default_factory=list)
    """The tasks that may have asked to skip it."""
    sources: list["Vertex"] = field(default_factory=list)
    """The tasks that its length depends on."""

    watchers: list["Vertex"] = field(default_factory=list)
    group_watchers: list["Vertex"] = field(default_factory=list)
    """Between them, the tasks that look at this one other than through that mask."""

    def shares_mapped_group(self, other: "Vertex") -> bool:
        group = self.spec.mapped_group
        return group is not None and group == other.spec.mapped_group


class Graph:
    def __init__(self, spec: DagSpec) -> None:
        self.spec = spec
        self.digest: str | None = None
        """See `versions.py`. It is known once a parse has given this spec, with its file's code."""
        self.tasks = {task.task_id: Vertex(task) for task in spec.tasks}
        for vertex in self.tasks.values():
            vertex.parents = self._find(vertex.spec.upstream)
            for parent in vertex.parents:
                parent.children.append(vertex)
                if vertex.shares_mapped_group(parent):
                    vertex.group_parents.append(parent)
                elif vertex.spec.stream and vertex.spec.stream.eager_input == parent.spec.task_id:
                    vertex.eager_parent = parent
                    parent.eager_children.append(vertex)
                    parent.watchers.append(vertex)
                else:
                    parent.counted_children.append(vertex)
        for vertex in self.tasks.values():
            self._relate(vertex)
        _set_precedences(self.tasks.values())
        self.leaves = [
            vertex
            for vertex in self.tasks.values()
            if _decides_run(vertex) and not any(map(_decides_run, vertex.children))
        ]

    def alone(self, task_id: str) -> "Graph":
        """One instance of a task, with no relatives and one try."""
        plain = {"retries": 0, "depends_on_past": False, "is_teardown": False, "length": None}
        task = replace(self.tasks[task_id].spec, start_date=None, end_date=None, **plain)
        quiet = replace(self.spec, hooked_states=(), deadlines=())
        return Graph(replace(quiet, tasks=(task,), is_altered=True))

    def _find(self, task_ids: Iterable[str]) -> list[Vertex]:
        return [self.tasks[task_id] for task_id in dict.fromkeys(task_ids) if task_id in self.tasks]

    def _relate(self, vertex: Vertex) -> None:
        task = vertex.spec
        vertex.sources = self._find(_outputs(task.length))
        if task.is_teardown:
            after_setups = relatives((p for p in vertex.parents if p.spec.is_setup), upstream=False)
            before = relatives([vertex], upstream=True)
            vertex.scope = [v for v in before if v in after_setups and v not in vertex.parents]
        elif task.trigger_rule != "always":
            vertex.far_setups = self._find(s for s in task.setups if s not in task.upstream)

        # A gate is a task that can skip others, such as a branch. An unmapped one skips all its
        # descendants itself. A mapped one cannot, so each descendant in its group checks it.
        gates = dict.fromkeys(parent for parent in vertex.parents if parent.spec.can_skip)
        for parent in vertex.group_parents:
            gates.update(dict.fromkeys(g for g in parent.gates if vertex.shares_mapped_group(g)))
        vertex.gates = list(gates)

        setups = [parent for parent in vertex.parents if parent.spec.is_setup]
        watched = (*vertex.group_parents, *setups, *vertex.far_setups, *vertex.scope, *gates)
        for other in dict.fromkeys((*watched, *vertex.sources)):
            (other.group_watchers if vertex.shares_mapped_group(other) else other.watchers).append(
                vertex
            )


def relatives(start: Iterable[Vertex], *, upstream: bool) -> dict[Vertex, None]:
    """All ancestors or all descendants, as an ordered set."""
    found: dict[Vertex, None] = {}
    stack = list(start)
    while stack:
        vertex = stack.pop()
        for other in vertex.parents if upstream else vertex.children:
            if other not in found:
                found[other] = None
                stack.append(other)
    return found


def _set_precedences(vertices: Iterable[Vertex]) -> None:
    """Between DAGs, only the weights that their authors wrote count, and not a weight rule's sums.

    A task has its own weight, or that of a task with a lower sum if that is higher. So an urgent
    task's ancestors are urgent too, and the order within the DAG is still that of the sums.
    """
    inherited: list[int] = []
    by_sum = sorted(vertices, key=lambda vertex: vertex.spec.priority)
    for total, group in groupby(by_sum, key=lambda vertex: vertex.spec.priority):
        equals = list(group)
        for vertex in equals:
            own = vertex.spec.own_priority
            vertex.precedence = max([total if own is None else own, *inherited])
        inherited = [max(vertex.precedence for vertex in equals)]


def _decides_run(vertex: Vertex) -> bool:
    return not vertex.spec.is_teardown or vertex.spec.on_failure_fail_dagrun


def _outputs(length: Length | None) -> Iterator[str]:
    if isinstance(length, Output):
        yield length.task_id
    elif isinstance(length, Combined):
        for part in length.parts:
            yield from _outputs(part)
