"""The progress of a stream, added up over its instances: shards, or the indexes of a group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import Connection

from turbofan import clock
from turbofan.core.states import TaskState
from turbofan.errors import NotFound
from turbofan.operations.backend import Backend
from turbofan.protocol.streams import StepProgress
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.taskdata import PROGRESS, ProgressRecord

STALLED_AFTER_S = 5
"""Or after three times as long as its items have lately taken, if that is longer."""
FIRST_ITEM_S = 60
"""How long a stream may take over its first item before it counts as stalled."""

_STEP_COUNTS = ("succeeded", "failed", "skipped", "upstream_failed", "running", "queued")


@dataclass(frozen=True)
class StreamProgress:
    instances: Sequence[ProgressRecord] = ()
    """Those that have reported."""
    stalled_since: datetime | None = None
    """Set while it runs and none of its instances has moved for unusually long."""
    has_all_shards: bool = False
    """It stands for the whole task, so shards that have not started count too."""

    @property
    def total(self) -> int | None:
        """`None` while it is not known."""
        totals = [part.total for part in self.instances if part.total is not None]
        if not totals or len(totals) != len(self.instances):
            return None
        newest = max(self.instances, key=lambda part: part.updated_at)
        shards = (newest.shards or 1) if self.has_all_shards else 1
        silent = set(range(shards)).difference(part.map_index for part in self.instances)
        waiting = (range(shard, newest.input_size or 0, shards) for shard in silent if shards > 1)
        return sum(totals) + sum(map(len, waiting))

    @property
    def steps(self) -> list[StepProgress]:
        """Of a pipeline, in their order."""
        return [step for step in self._all_steps if step.name]

    @property
    def slowed_to(self) -> float | None:
        """The starts a second that a back-off allows its slowest step."""
        return min(filter(None, (step.slowed_to for step in self._all_steps)), default=None)

    @property
    def paused_until(self) -> datetime | None:
        return max(filter(None, (step.paused_until for step in self._all_steps)), default=None)

    @property
    def _all_steps(self) -> list[StepProgress]:
        by_name = defaultdict(list)
        for part in self.instances:
            for step in part.steps or ():
                by_name[step.name].append(step)
        return [
            StepProgress(
                name,
                **{count: sum(getattr(step, count) for step in same) for count in _STEP_COUNTS},
                # Shards share one back-off, so this is no sum.
                slowed_to=min(filter(None, (step.slowed_to for step in same)), default=None),
                paused_until=max(filter(None, (step.paused_until for step in same)), default=None),
            )
            for name, same in by_name.items()
        ]

    @property
    def succeeded(self) -> int:
        return sum(part.succeeded for part in self.instances)

    @property
    def failed(self) -> int:
        return sum(part.failed for part in self.instances)

    @property
    def skipped(self) -> int:
        return sum(part.skipped for part in self.instances)

    @property
    def running(self) -> int:
        return sum(part.running for part in self.instances)

    @property
    def rate(self) -> float:
        """Items a second, lately."""
        return sum(part.rate for part in self.instances)

    @property
    def done(self) -> int:
        return self.succeeded + self.failed + self.skipped

    @property
    def left_s(self) -> float | None:
        return (self.total - self.done) / self.rate if self.total and self.rate else None

    @property
    def parts(self) -> list[tuple[str, int]]:
        counts = {"success": self.succeeded, "failed": self.failed, "skipped": self.skipped}
        return [(state, count) for state, count in counts.items() if count]


def progress_in_run(
    connection: Connection,
    dag_id: str,
    run_id: str,
    task_ids: Sequence[str] | None = None,
    map_index: int | None = None,
) -> dict[str, StreamProgress]:
    """By task id, for the streams that have reported."""
    where = {"dag_id": dag_id, "run_id": run_id, "map_index": map_index}
    reports = PROGRESS.where(**where, task_id=task_ids).fetch(connection)
    if not reports:
        return {}
    streams = {report.task_id for report in reports}
    running = INSTANCES.where(**where, task_id=streams, state=TaskState.RUNNING)
    live = running.count_by(connection, "task_id", "map_index")
    by_task, now = defaultdict(list), clock.now()
    quiet: defaultdict[str, list[datetime | None]] = defaultdict(list)
    for report in reports:
        # The last report of an instance that has ended, crashed or stalled still has a rate in it.
        is_done = report.succeeded + report.failed + report.skipped == report.total
        if (report.task_id, report.map_index) not in live or is_done:
            idle = {"running": 0, "queued": 0, "slowed_to": None, "paused_until": None}
            steps = tuple(replace(step, **idle) for step in report.steps or ())
            report = replace(report, running=0, rate=0, steps=steps)
        elif _has_stalled(report, now):
            quiet[report.task_id].append(report.updated_at)
            report = replace(report, rate=0)
        else:
            quiet[report.task_id].append(None)
        by_task[report.task_id].append(report)
    return {
        task_id: StreamProgress(
            parts,
            None if None in quiet[task_id] else max(filter(None, quiet[task_id]), default=None),
            has_all_shards=map_index is None,
        )
        for task_id, parts in by_task.items()
    }


def _has_stalled(report: ProgressRecord, now: datetime) -> bool:
    """A stream reports whenever a count changes, so this holds even if its process is frozen."""
    usual_s = 3 * max(report.running, 1) / report.rate if report.rate else FIRST_ITEM_S
    return (now - report.updated_at).total_seconds() > max(usual_s, STALLED_AFTER_S)


def progress(
    backend: Backend, dag_id: str, run_id: str, task_id: str, map_index: int | None = None
) -> StreamProgress:
    require_stream(backend, dag_id, run_id, task_id)
    with backend.read() as connection:
        found = progress_in_run(connection, dag_id, run_id, [task_id], map_index)
    return found.get(task_id, StreamProgress())


def require_stream(backend: Backend, dag_id: str, run_id: str, task_id: str) -> None:
    if backend.of_run(dag_id, run_id).task(task_id).stream is None:
        raise NotFound(f"Task {task_id!r} of DAG {dag_id!r} is not a stream.")
