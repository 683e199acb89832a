"""What is known of each task while it runs, and the words for it."""

import time
from collections import Counter
from dataclasses import dataclass, field

from turbofan.cli.output import duration, plural
from turbofan.core.pace import rate_text
from turbofan.core.states import FINISHED, TaskState
from turbofan.operations.rollup import MOST_NOTABLE_FIRST, Rollup
from turbofan.operations.streams import StreamProgress

ACTIVE = (TaskState.RUNNING, TaskState.QUEUED)

_NOTABLE = (
    TaskState.RUNNING,
    TaskState.DEFERRED,
    TaskState.AWAITING_INPUT,
    TaskState.UP_FOR_RETRY,
    TaskState.FAILED,
)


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
    items: StreamProgress | None = None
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
        return Rollup(self.counts).state

    @property
    def is_finished(self) -> bool:
        """Its state alone does not say: a map shows as failed while its other instances run."""
        return bool(self.states) and Rollup(self.counts).finished == len(self.states)

    @property
    def is_running(self) -> bool:
        return self.counts[TaskState.RUNNING] > 0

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
        if self.is_mapped and not self.is_finished:
            done = sum(self.counts[state] for state in FINISHED)
            notable = Counter({state: self.counts[state] for state in _NOTABLE})
            summary = [f"{done:,} of {plural(len(self.states), 'instance')}", tally(notable)]
            parts.append(", ".join(filter(None, summary)))
        elif self.is_mapped:
            parts.append(f"{plural(len(self.states), 'instance')}: {tally(self.counts)}")
        elif self.try_number > 1:
            parts.append(f"try {self.try_number}")
        if self.items:
            parts.append(_describe(self.items, self.is_running))
        if self.note:
            parts.append(self.note)
        return "; ".join(parts)


def word(state: TaskState) -> str:
    return "waiting" if state is TaskState.NONE else state.value


def tally(counts: Counter[TaskState]) -> str:
    return ", ".join(
        f"{counts[state]:,} {word(state)}" for state in MOST_NOTABLE_FIRST if counts[state]
    )


def _describe(items: StreamProgress, is_running: bool) -> str:
    if items.total and (is_running or items.done < items.total):
        parts = [f"{items.done:,} of {plural(items.total, 'item')}"]
    else:
        parts = [plural(items.done, "item")]
    if items.failed:
        parts.append(f"{items.failed:,} failed")
    if items.skipped:
        parts.append(f"{items.skipped:,} skipped")
    if items.rate:
        parts.append(f"{items.rate:,.{0 if items.rate >= 10 else 1}f}/s")
    if items.left_s:
        parts.append(f"{duration(max(1, items.left_s))} left")
    if items.slowed_to:
        pause = "paused, then " if items.paused_until else ""
        parts.append(f"backing off: {pause}at most {rate_text(items.slowed_to)}")
    if items.stalled_since and not items.paused_until:
        parts.append(f"stalled for {duration(time.time() - items.stalled_since.timestamp())}")
    steps = [
        f"{step.name} {step.succeeded:,}" + f" ({step.failed:,} failed)" * bool(step.failed)
        for step in items.steps
    ]
    return "; ".join(filter(None, [", ".join(parts), " > ".join(steps)]))
