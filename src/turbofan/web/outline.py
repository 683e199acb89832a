"""A DAG's tasks as a tree of groups, some of them folded. The grid and the graph both show one."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from turbofan.core.spec import DagSpec, GroupSpec, TaskSpec

OPEN_UP_TO_TASKS = 40
"""The groups of a larger DAG start folded."""


@dataclass(frozen=True)
class Folds:
    folded_by_default: bool
    flipped: frozenset[str] = frozenset()

    @classmethod
    def of(cls, spec: DagSpec, groups: str, flipped: list[str]) -> "Folds":
        folded = groups == "folded" or (groups != "open" and len(spec.tasks) > OPEN_UP_TO_TASKS)
        return cls(folded, frozenset(flipped))

    def is_folded(self, group_id: str) -> bool:
        return self.folded_by_default != (group_id in self.flipped)

    def flipping(self, group_id: str) -> list[str]:
        return sorted(self.flipped ^ {group_id})


@dataclass(eq=False)
class Entry:
    """A task or a group."""

    id: str
    label: str
    parent: "Entry | None" = None
    task: TaskSpec | None = None
    group: GroupSpec | None = None
    is_folded: bool = False
    depth: int = -1
    children: list["Entry"] = field(default_factory=list)
    task_ids: list[str] = field(default_factory=list)
    """Every task at or under it."""

    @property
    def is_open(self) -> bool:
        return self.task is None and not self.is_folded

    def visible(self) -> Iterator["Entry"]:
        """What shows under it, each group before its children."""
        for child in self.children:
            yield child
            if child.is_open:
                yield from child.visible()


def outline(spec: DagSpec, folds: Folds, search: str = "") -> Entry:
    """The root of the tree, with only the tasks that have `search` in a name."""
    specs = {group.group_id: group for group in spec.groups}
    root = Entry("", "")
    groups: dict[str | None, Entry] = {None: root}

    def adopt(entry: Entry, group_id: str | None) -> Entry:
        if group_id is not None and group_id not in groups:
            group = specs[group_id]
            made = Entry(group_id, group.label, group=group, is_folded=folds.is_folded(group_id))
            groups[group_id] = adopt(made, group.parent)
        entry.parent = groups[group_id]
        entry.depth = entry.parent.depth + 1
        entry.parent.children.append(entry)
        return entry

    def labels_around(group_id: str | None) -> list[str]:
        return [specs[group_id].label, *labels_around(specs[group_id].parent)] if group_id else []

    for task in spec.tasks:
        label = task.details.get("task_display_name") or task.task_id
        names = (task.task_id, label, *labels_around(task.group))
        if any(search.casefold() in name.casefold() for name in names):
            label = label.removeprefix(f"{task.group}.") if task.group else label
            entry: Entry | None = adopt(Entry(task.task_id, label, task=task), task.group)
            while entry:
                entry.task_ids.append(task.task_id)
                entry = entry.parent
    return root
