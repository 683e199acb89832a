"""The axis of a run's timeline. It leaves out the time between a run's end and its clearing."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from turbofan import clock
from turbofan.operations.timeline import Timeline
from turbofan.store.queries.runs import RunRecord

_STEPS_S = (
    *(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30),
    *(60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400),
)
MOST_TICKS = 6
SHORTEST_GAP = timedelta(seconds=1)


@dataclass(frozen=True)
class TimeAxis:
    start: datetime
    end: datetime
    gaps: list[tuple[datetime, datetime]]

    @classmethod
    def of(cls, run: RunRecord, timeline: Timeline) -> "TimeAxis":
        now = clock.now()
        queued = run.queued_at or run.start_date or now
        busy = [span[:2] for spans in timeline.spans.values() for span in spans]
        busy = sorted([*busy, (queued, run.end_date or now)])
        gaps, reached = [], busy[0][0]
        for start, end in busy:
            if start - reached >= SHORTEST_GAP:
                gaps.append((reached, start))
            reached = max(reached, end)
        return cls(busy[0][0], reached, gaps)

    def seconds_to(self, at: datetime) -> float:
        left_out = sum((end - start for start, end in self.gaps if end <= at), timedelta())
        return (at - self.start - left_out).total_seconds()

    @cached_property
    def length_s(self) -> float:
        return max(self.seconds_to(self.end), 0.001)

    def percent(self, seconds: float) -> str:
        return f"{100 * seconds / self.length_s:.3f}%"

    @property
    def ticks_s(self) -> list[float]:
        least = self.length_s / MOST_TICKS
        step = next((step for step in _STEPS_S if step >= least), (least // 86_400 + 1) * 86_400)
        return [step * count for count in range(int(0.9 * self.length_s / step) + 1)]
