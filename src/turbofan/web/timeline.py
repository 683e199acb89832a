"""Where a run's time went: waiting, starting up and running, for each task."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import Connection

from turbofan import clock
from turbofan.core.states import FINISHED, TaskState
from turbofan.operations.rollup import RunRollup
from turbofan.store.queries.instances import EARLIER_TRIES, INSTANCES, Try
from turbofan.store.queries.overview import MapSpan, mapped_spans
from turbofan.store.queries.runs import RunRecord

_STEPS_S = (
    *(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30),
    *(60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400),
)
MOST_TICKS = 6


class Bar(NamedTuple):
    phase: str
    state: TaskState
    start: datetime
    end: datetime

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


@dataclass(frozen=True)
class RunTimeline:
    origin: datetime
    length_s: float
    bars: dict[str, list[Bar]]

    def percent(self, seconds: float) -> str:
        return f"{100 * seconds / self.length_s:.3f}%"

    @property
    def ticks_s(self) -> list[float]:
        least = self.length_s / MOST_TICKS
        step = next((step for step in _STEPS_S if step >= least), (least // 86_400 + 1) * 86_400)
        return [step * count for count in range(int(0.92 * self.length_s / step) + 1)]

    def total_s(self, task_id: str, phase: str) -> float:
        return sum(bar.seconds for bar in self.bars[task_id] if bar.phase == phase)


def timeline(
    connection: Connection, run: RunRecord, tally: RunRollup, task_ids: list[str]
) -> RunTimeline:
    """A mapped task is one row, from its first instance to its last."""
    now = clock.now()
    single = {"run": run.id, "task_id": task_ids, "map_index": -1}
    tries: dict[tuple[str, int], Try] = {}
    for listing in (INSTANCES, EARLIER_TRIES):
        tries |= {(t.task_id, t.try_number): t for t in listing.where(**single).fetch(connection)}
    bars: dict[str, list[Bar]] = defaultdict(list)
    for each in tries.values():
        bars[each.task_id] += _bars(each, each.state, _first_line(each), now)
    for span in mapped_spans(connection, run.id, task_ids):
        counts = tally.of([span.task_id])
        ended = span._replace(end_date=span.end_date if counts.finished == counts.total else None)
        bars[span.task_id] += _bars(ended, counts.state, span.start_date, now)

    # Tries from before the run was cleared would squeeze this one into a corner.
    origin = run.queued_at or run.start_date or now
    bars.update({name: [bar for bar in row if bar.end >= origin] for name, row in bars.items()})
    origin = min([origin, *(bar.start for row in bars.values() for bar in row)])
    end = max([run.end_date or now, *(bar.end for row in bars.values() for bar in row)])
    return RunTimeline(origin, max((end - origin).total_seconds(), 0.001), bars)


def _first_line(each: Try) -> datetime | None:
    """A try's start date is that of its process, which may still have a DAG file to parse."""
    if not (each.start_date and each.startup and each.queued_at):
        return each.start_date
    if each.queued_at > each.start_date:
        return each.start_date
    startup = each.startup
    spent_ms = startup.bundle_prepare_ms + startup.dag_file_parse_ms + startup.spawn_ms
    return max(each.start_date, each.queued_at + timedelta(milliseconds=spent_ms))


def _bars(
    span: Try | MapSpan, state: TaskState, first_line: datetime | None, now: datetime
) -> Iterator[Bar]:
    end = span.end_date or (None if state in FINISHED else now)
    if end is None:
        return
    starts = {"waiting": span.scheduled_at, "start-up": span.queued_at, "running": first_line}
    # A try that has resumed was last queued after it began, and shows as running throughout.
    marks = [(phase, at) for phase, at in starts.items() if at and at <= (first_line or end)]
    for (phase, start), (_, stop) in pairwise([*marks, ("", end)]):
        if start < min(stop, end):
            yield Bar(phase, state, start, min(stop, end))
