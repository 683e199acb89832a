"""The progress of a stream, added up over its instances: shards, or the indexes of a group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from sqlalchemy import Connection

from turbofan.core.states import TaskState
from turbofan.errors import NotFound
from turbofan.operations.backend import Backend
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.taskdata import PROGRESS, ProgressRecord


@dataclass(frozen=True)
class StreamProgress:
    instances: Sequence[ProgressRecord] = ()
    """Those that have reported."""

    @property
    def total(self) -> int | None:
        """`None` while it is not known."""
        totals = [part.total for part in self.instances if part.total is not None]
        return sum(totals) if totals and len(totals) == len(self.instances) else None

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
    by_task = defaultdict(list)
    for report in reports:
        # The last report of an instance that has ended or crashed still has a rate in it.
        is_done = report.succeeded + report.failed + report.skipped == report.total
        is_moving = (report.task_id, report.map_index) in live and not is_done
        by_task[report.task_id].append(report if is_moving else replace(report, running=0, rate=0))
    return {task_id: StreamProgress(parts) for task_id, parts in by_task.items()}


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
