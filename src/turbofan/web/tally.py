"""Many task instances as one state with counts: a mapped task, a group or a whole run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from turbofan.core.states import FINISHED, TaskState
from turbofan.web.text import words

_S = TaskState
_MOST_NOTABLE_FIRST = (
    *(_S.FAILED, _S.RUNNING, _S.UP_FOR_RETRY, _S.RESTARTING, _S.QUEUED, _S.DEFERRED),
    *(_S.UP_FOR_RESCHEDULE, _S.SCHEDULED, _S.UPSTREAM_FAILED, _S.NONE),
    *(_S.SUCCESS, _S.SKIPPED, _S.REMOVED),
)


@dataclass(frozen=True)
class Tally:
    counts: Mapping[TaskState, int]

    @cached_property
    def state(self) -> TaskState:
        return next((state for state in _MOST_NOTABLE_FIRST if state in self.counts), _S.NONE)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def finished(self) -> int:
        return sum(count for state, count in self.counts.items() if state in FINISHED)

    @property
    def parts(self) -> list[tuple[TaskState, int]]:
        """The finished first, as a progress bar shows them."""
        order = sorted(_S, key=lambda state: (state not in FINISHED, state is _S.NONE))
        return [(state, self.counts[state]) for state in order if state in self.counts]

    @cached_property
    def summary(self) -> str:
        if self.total == 1:
            return words(self.state)
        return ", ".join(f"{count:,} {words(state)}" for state, count in self.parts)


class RunTally:
    def __init__(self, counts: Mapping[str, Mapping[TaskState, int]]) -> None:
        self._counts = counts
        self.task_ids = counts.keys()

    def of(self, task_ids: Iterable[str]) -> Tally:
        parts = [self._counts[task_id] for task_id in task_ids if task_id in self._counts]
        if len(parts) == 1:
            return Tally(parts[0])
        counts: Counter[TaskState] = Counter()
        for part in parts:
            counts.update(part)
        return Tally(counts)

    @cached_property
    def failed_task_ids(self) -> list[str]:
        return [task_id for task_id, counts in self._counts.items() if _S.FAILED in counts]

    @cached_property
    def whole(self) -> Tally:
        return self.of(self.task_ids)
