"""What is known of each task while it runs, and the words for it."""

import time
from collections import Counter
from dataclasses import dataclass, field

from turbofan.cli.output import duration, plural
from turbofan.core.states import FINISHED, TaskState
from turbofan.store.queries.taskdata import Progress

ACTIVE = (TaskState.RUNNING, TaskState.QUEUED)

_NOTABLE = (TaskState.RUNNING, TaskState.DEFERRED, TaskState.UP_FOR_RETRY, TaskState.FAILED)
_URGENCY = (
    *ACTIVE,
    TaskState.DEFERRED,
    TaskState.UP_FOR_RETRY,
    TaskState.UP_FOR_RESCHEDULE,
    TaskState.RESTARTING,
    TaskState.SCHEDULED,
    TaskState.NONE,
    TaskState.FAILED,
    TaskState.UPSTREAM_FAILED,
    TaskState.SUCCESS,
    TaskState.SKIPPED,
    TaskState.REMOVED,
)


@dataclass(frozen=True)
class Items:
    """The items of a stream, or of all the instances of a mapped one."""

    total: int | None
    succeeded: int
    failed: int
    skipped: int
    rate: float

    @classmethod
    def of(cls, parts: list[Progress]) -> "Items":
        totals = [part.total for part in parts if part.total is not None]
        return cls(
            sum(totals) if len(totals) == len(parts) else None,
            sum(part.succeeded for part in parts),
            sum(part.failed for part in parts),
            sum(part.skipped for part in parts),
            sum(part.rate for part in parts if part.running),
        )

    @property
    def done(self) -> int:
        return self.succeeded + self.failed + self.skipped

    def describe(self, running: bool) -> str:
        unfinished = self.total is not None and self.done < self.total
        parts = [
            f"{self.done:,} of {plural(self.total, 'item')}"
            if self.total and (running or unfinished)
            else plural(self.done, "item")
        ]
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        if self.skipped:
            parts.append(f"{self.skipped:,} skipped")
        if running and self.rate > 0:
            parts.append(f"{self.rate:,.{0 if self.rate >= 10 else 1}f}/s")
            if self.total and unfinished:
                parts.append(f"{duration(max(1, (self.total - self.done) / self.rate))} left")
        return ", ".join(parts)


@dataclass
class TaskRow:
    """One task of one run, with all of its instances."""

    label: str
    is_stream: bool = False
    states: dict[int, TaskState] = field(default_factory=dict)
    counts: Counter[TaskState] = field(default_factory=Counter)
    try_number: int = 0
    started: float | None = None
    ended: float | None = None
    items: Items | None = None
    note: str = ""
    """Why it waits, or why it failed."""

    def put(self, map_index: int, state: TaskState | None) -> None:
        """Record an instance's state, or with `None` that the instance is no more."""
        if map_index in self.states:
            self.counts[self.states.pop(map_index)] -= 1
        if state is not None:
            self.states[map_index] = state
            self.counts[state] += 1

    @property
    def is_mapped(self) -> bool:
        return bool(self.states) and -1 not in self.states

    @property
    def state(self) -> TaskState:
        """Of its instances' states, the one that matters most to someone watching."""
        return next((state for state in _URGENCY if self.counts[state]), TaskState.NONE)

    @property
    def fraction_done(self) -> float | None:
        if self.items and self.items.total:
            return self.items.done / self.items.total
        if self.is_mapped:
            return sum(self.counts[state] for state in FINISHED) / len(self.states)
        return None

    @property
    def elapsed(self) -> str:
        if self.started is None:
            return ""
        return duration(max(0, (self.ended or time.time()) - self.started))

    def details(self) -> str:
        parts = []
        if self.is_mapped and self.state not in FINISHED:
            done = sum(self.counts[state] for state in FINISHED)
            notable = Counter({state: self.counts[state] for state in _NOTABLE})
            summary = [f"{done:,} of {plural(len(self.states), 'instance')}", tally(notable)]
            parts.append(", ".join(filter(None, summary)))
        elif self.is_mapped:
            parts.append(f"{plural(len(self.states), 'instance')}: {tally(self.counts)}")
        elif self.try_number > 1:
            parts.append(f"try {self.try_number}")
        if self.items:
            parts.append(self.items.describe(running=self.state is TaskState.RUNNING))
        if self.note:
            parts.append(self.note)
        return "; ".join(parts)


def word(state: TaskState) -> str:
    return "waiting" if state is TaskState.NONE else state.value


def tally(counts: Counter[TaskState]) -> str:
    return ", ".join(f"{counts[state]:,} {word(state)}" for state in _URGENCY if counts[state])
