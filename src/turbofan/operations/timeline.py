"""Where a run's time went.

Each try becomes spans of waiting, start-up, running and being deferred. Where the instances of a
map overlap, the busiest phase counts, so a task's spans add up to time on the clock. The critical
path goes back from the task that ended last, each time to the upstream task that ended last. Its
spans cover the run without a gap, from when it was last queued.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from turbofan import clock
from turbofan.core.model import Pause
from turbofan.core.reasons import Blocker
from turbofan.core.spec import TaskSpec
from turbofan.core.states import FINISHED, TaskState
from turbofan.operations.rollup import RunRollup
from turbofan.store.queries import times
from turbofan.store.queries.runs import RunRecord
from turbofan.store.queries.times import TryTimes

Phase = Literal["waiting", "deferred", "start-up", "running"]
PHASES: tuple[Phase, ...] = ("waiting", "deferred", "start-up", "running")
"""The busiest is last."""

MAPPED_INSTANCES_READ = 2000
"""The maps of a run share these. One that is wider than its share is summed up by the minute."""

_EAGER_RULES = ("always", "one_success", "one_failed", "one_done")
_AWAITED: dict[Blocker | None, str] = {
    None: "its turn",
    Blocker.PAUSED: "the DAG to be unpaused",
    Blocker.NOT_SERVED: "the DAG's file",
    Blocker.NO_WORKER: "a worker",
    Blocker.POOL_FULL: "pool {}",
    Blocker.POOL_RATE: "the rate of pool {}",
}
_PAUSED_FOR = {
    TaskState.DEFERRED: "a trigger",
    TaskState.UP_FOR_RESCHEDULE: "the next poke",
    TaskState.AWAITING_INPUT: "an answer",
}


class TimelineSpan(NamedTuple):
    start: datetime
    end: datetime
    phase: Phase
    awaited: str = ""
    """What it waited for."""
    state: TaskState = TaskState.NONE
    """That of the try."""

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


@dataclass(frozen=True)
class Timeline:
    spans: Mapping[str, list[TimelineSpan]]
    critical_path: dict[str, list[TimelineSpan]]
    """Its tasks in order, each with the part of the run for which it was the one to wait for."""

    def seconds_in(self, task_id: str, phase: Phase) -> float:
        return sum(span.seconds for span in self.spans[task_id] if span.phase == phase)

    @property
    def critical_parts(self) -> list[tuple[Phase, str, float]]:
        """The seconds in each phase, and for each thing that was awaited."""
        seconds: dict[tuple[Phase, str], float] = defaultdict(float)
        for spans in self.critical_path.values():
            for span in spans:
                seconds[span.phase, span.awaited] += span.seconds
        order = sorted(seconds, key=lambda part: (PHASES.index(part[0]), -seconds[part]))
        return [(*part, seconds[part]) for part in order]


def of_run(
    connection: Connection, run: RunRecord, tally: RunRollup, tasks: Mapping[str, TaskSpec]
) -> Timeline:
    now = clock.now()
    widths = Counter({task_id: tally.of([task_id]).total for task_id in tally.task_ids})
    maps = sum(width > 1 for width in widths.values())
    wide = {name for name, n in widths.items() if n > 1 and n * maps > MAPPED_INSTANCES_READ}
    rows = times.of_tries(connection, run.id, widths.keys() - wide)
    rows += (row for task_id in wide for row in times.by_minute(connection, run.id, task_id))

    of_instance: dict[tuple[str, int], list[TryTimes]] = defaultdict(list)
    ends: dict[str, datetime] = {}
    for row in rows:
        # Which of its pools held a task back is not kept.
        further = tasks[row.task_id].further_pools if row.task_id in tasks else {}
        named = replace(row, pool=" or ".join([row.pool, *further])) if further else row
        of_instance[row.task_id, row.map_index].append(named)
        if end := row.end_date if row.state in FINISHED else row.scheduled_at and now:
            ends[row.task_id] = max(end, ends.get(row.task_id, end))
    spans: dict[str, list[TimelineSpan]] = defaultdict(list)
    for (task_id, _), tries in of_instance.items():
        spans[task_id] += (span for span in _of_instance(tries, now) if span.end > span.start)
    for task_id, width in widths.items():
        if width > 1:
            spans[task_id] = _flattened(spans[task_id])
    return Timeline(spans, _critical_path(run, tasks, spans, ends))


def _of_instance(tries: list[TryTimes], now: datetime) -> Iterator[TimelineSpan]:
    yield from _of_try(tries[0], now)
    for earlier, later in pairwise(tries):
        ended = earlier.end_date or now
        if later.try_number == earlier.try_number:
            # Its next try has not begun, so most of the row still describes the last one.
            ready = later.scheduled_at if (later.scheduled_at or ended) > ended else None
            later = replace(later, scheduled_at=ready, queued_at=None, start_date=None, pauses=None)
        # A clear renews the retries, and what comes between two tries is then no retry delay.
        if later.max_tries == earlier.max_tries:
            ready = (later.pauses[0] if later.pauses else later).scheduled_at
            until = ready or (ended if later.state in FINISHED else now)
            yield TimelineSpan(ended, until, "waiting", "a retry")
        yield from _of_try(later, now)


def _of_try(each: TryTimes, now: datetime) -> Iterator[TimelineSpan]:
    end = each.end_date if each.state in FINISHED else now
    if end:
        marks = [(min(at, end), phase, awaited) for at, phase, awaited in _marks(each)]
        for (start, phase, awaited), stop in zip(
            marks, [*(at for at, _, _ in marks[1:]), end], strict=False
        ):
            yield TimelineSpan(start, stop, phase, awaited, each.state)


def _marks(each: TryTimes) -> Iterator[tuple[datetime, Phase, str]]:
    """The moments at which a try went on to another phase."""
    started, pauses = each.start_date, each.pauses or ()
    if started and not pauses and (not each.scheduled_at or started < each.scheduled_at):
        # Imported history has no other times, nor have tries whose pauses are not known.
        yield started, "running", ""
        return
    has_resumed = not pauses or each.scheduled_at != pauses[-1].scheduled_at
    attempts: list[Pause | TryTimes] = [*pauses, each] if has_resumed else [*pauses]
    for attempt in attempts:
        ready, queued, blocker = attempt.scheduled_at, attempt.queued_at, attempt.waited_for
        if ready is None:
            continue
        yield ready, "waiting", _AWAITED.get(blocker, f"room under {blocker}").format(each.pool)
        if queued and queued >= ready:
            yield queued, "start-up", ""
            if started and (attempt is not each or each.state is not TaskState.QUEUED):
                spent = _startup(each) if attempt is attempts[-1] else timedelta()
                first_line = max(started, queued + spent)
                yield min(first_line, getattr(attempt, "at", first_line)), "running", ""
        if isinstance(attempt, Pause):
            yield attempt.at, "deferred", _PAUSED_FOR[attempt.state]


def _startup(each: TryTimes) -> timedelta:
    """A try's start date is that of its process, which may still have a DAG file to parse."""
    if not (took := each.startup):
        return timedelta()
    return timedelta(milliseconds=took.bundle_prepare_ms + took.dag_file_parse_ms + took.spawn_ms)


def _flattened(spans: list[TimelineSpan]) -> list[TimelineSpan]:
    """At each moment the busiest of them, and a failure before a success."""
    coming = sorted(spans, reverse=True)
    begun: list[tuple[int, bool, TimelineSpan]] = []
    flat: list[TimelineSpan] = []
    for start, end in pairwise(sorted({at for span in spans for at in span[:2]})):
        while coming and coming[-1].start <= start:
            span = coming.pop()
            heapq.heappush(begun, (-PHASES.index(span.phase), span.state != "failed", span))
        while begun and begun[0][2].end <= start:
            heapq.heappop(begun)
        if begun:
            kind = begun[0][2][2:]
            goes_on = flat and flat[-1].end == start and flat[-1][2:] == kind
            flat.append(TimelineSpan(flat.pop().start if goes_on else start, end, *kind))
    return flat


def _critical_path(
    run: RunRecord,
    tasks: Mapping[str, TaskSpec],
    spans: Mapping[str, list[TimelineSpan]],
    ends: Mapping[str, datetime],
) -> dict[str, list[TimelineSpan]]:
    since = run.queued_at or run.start_date
    if since is None:
        return {}

    def last_of(task_ids: Iterable[str], by: datetime | None = None) -> str | None:
        ended = [name for name in task_ids if since < ends.get(name, since) <= (by or ends[name])]
        return max(reversed(ended), key=ends.__getitem__, default=None)

    path: list[str] = []
    task_id = last_of(tasks)
    while task_id:
        path.append(task_id)
        task, by = tasks[task_id], ends[task_id]
        if task.trigger_rule in _EAGER_RULES:
            by = next((span.start for span in spans[task_id] if span.start >= since), by)
        task_id = last_of(task.upstream, by)

    steps: dict[str, list[TimelineSpan]] = {}
    start = since
    for task_id in reversed(path):
        steps[task_id] = list(_covering(run, tasks[task_id], spans[task_id], start, ends[task_id]))
        start = ends[task_id]
    return {task_id: part for task_id, part in steps.items() if part}


def _covering(
    run: RunRecord, task: TaskSpec, spans: list[TimelineSpan], start: datetime, end: datetime
) -> Iterator[TimelineSpan]:
    """A task's spans between two times, and what it waited for where it has none."""
    for span in [*(span for span in spans if span.end > start), TimelineSpan(end, end, "waiting")]:
        if run.start_date and start < (admitted := min(run.start_date, span.start)):
            yield TimelineSpan(start, admitted, "waiting", "the run to start")
            start = admitted
        if start < span.start:
            awaited = "the previous run" if task.depends_on_past else "its turn"
            yield TimelineSpan(start, span.start, "waiting", awaited)
        if (start := max(start, span.start)) < span.end:
            yield span._replace(start=start)
            start = span.end
