"""Remembers which public packages each task imports while it runs, until its code changes."""

from dataclasses import dataclass, replace

from turbofan.core.spec import DagSource
from turbofan.protocol.control import Import, TaskImported
from turbofan.protocol.reads import Read, first_change
from turbofan.protocol.work import InstanceKey

MAX_REMEMBERED = 50_000
MAX_DOUBTS = 2

Timed = tuple[tuple[Import, float], ...]


@dataclass(frozen=True, slots=True)
class _List:
    timed: Timed
    """What its last two reports have in common, so that an import on a rare branch is left out."""
    last: frozenset[Import]
    is_final: bool
    code: tuple[Read, ...]
    began_ns: int
    """When the attempt that reported last began."""
    doubts: int = 0


class TaskLists:
    def __init__(self) -> None:
        self._lists: dict[tuple[DagSource, str, str], _List] = {}

    def imports(self, source: DagSource, key: InstanceKey) -> Timed:
        known = self._current((source, key.dag_id, key.task_id))
        return known.timed if known else ()

    def is_doubted(self, source: DagSource, key: InstanceKey) -> bool:
        known = self._lists.get((source, key.dag_id, key.task_id))
        return bool(known and known.doubts >= MAX_DOUBTS)

    def trusts(self, source: DagSource, key: InstanceKey, changed_ns: int) -> bool:
        """Not if a file that the imports read is newer than the attempt that taught the list.

        The task may be what writes that file, before it imports. A second time settles it.
        """
        if not (known := self._lists.get(task := (source, key.dag_id, key.task_id))):
            return False
        if changed_ns < known.began_ns:
            self._lists[task] = replace(known, doubts=0) if known.doubts else known
        elif known.began_ns:
            self._lists[task] = replace(known, began_ns=0, doubts=known.doubts + 1)
        return changed_ns < known.began_ns

    def learn(
        self,
        source: DagSource,
        key: InstanceKey,
        report: TaskImported,
        code: tuple[Read, ...],
        began_ns: int,
    ) -> None:
        steps = frozenset(step for step, _ in report.imports)
        new = _List(report.imports, steps, report.is_final, (*code, *report.code), began_ns)
        if known := self._current(task := (source, key.dag_id, key.task_id)):
            timed = tuple(pair for pair in new.timed if pair[0] in known.last)
            is_final = new.is_final or known.is_final
            last = steps & known.last if is_final else steps
            new = replace(new, timed=timed, last=last, is_final=is_final, doubts=known.doubts)
        self._lists[task] = new
        for task_id in report.alike:
            self._lists.setdefault((source, key.dag_id, task_id), new)
        while len(self._lists) > MAX_REMEMBERED:
            del self._lists[next(iter(self._lists))]

    def _current(self, task: tuple[DagSource, str, str]) -> _List | None:
        if (known := self._lists.get(task)) and first_change(known.code):
            self._lists = {name: each for name, each in self._lists.items() if each is not known}
            return None
        return known
