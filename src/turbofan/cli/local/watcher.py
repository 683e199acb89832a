"""Follows a session's runs, and keeps a view up to date."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from turbofan.cli.local.progress import ACTIVE, TaskRow
from turbofan.cli.local.session import Session
from turbofan.cli.local.views import View
from turbofan.core.reasons import Blocker, Ref
from turbofan.core.spec import DagSpec
from turbofan.core.states import TaskState
from turbofan.errors import TurbofanError
from turbofan.operations.streams import progress_in_run
from turbofan.protocol.commands import Why
from turbofan.protocol.dags import ParsedFile
from turbofan.protocol.work import Changes, InstanceChange, InstanceKey

TICK_S = 0.125
QUIET_S = 1.0
"""After this long with nothing running, the scheduler is asked why."""

_OBVIOUS = (Blocker.UPSTREAM, Blocker.RUN_QUEUED, Blocker.STARTING, Blocker.PROCESS_ENDING)


class RunFollower:
    def __init__(self, view: View) -> None:
        self.runs: dict[tuple[str, str], dict[str, TaskRow]] = {}
        """The rows of each run, by its DAG and id. The first run is the session's own."""
        self._view = view
        self._specs: dict[str, DagSpec] = {}
        self._only_task: str | None = None
        self._explained: set[tuple[Ref, Blocker]] = set()
        self._notice = ""

    def expect(self, files: tuple[ParsedFile, ...], only_task: str | None) -> None:
        self._specs = {dag.dag_id: dag for file in files for dag in file.dags}
        self._only_task = only_task

    def open(self, dag_id: str, run_id: str) -> dict[str, TaskRow]:
        if (dag_id, run_id) not in self.runs:
            if not self.runs:
                self._view.begin(f"{dag_id}  {run_id}")
            prefix = f"{dag_id}." if self.runs else ""
            tasks = self._specs[dag_id].tasks if dag_id in self._specs else ()
            self.runs[dag_id, run_id] = {
                task.task_id: TaskRow(prefix + task.task_id, is_stream=task.stream is not None)
                for task in tasks
                if self.runs or self._only_task in (None, task.task_id)
            }
        return self.runs[dag_id, run_id]

    def on_changes(self, changes: Changes) -> None:
        for key in changes.dropped:
            if row := self._row(key):
                row.put(key.map_index, None)
        # A commit is applied whole, or a map would look finished after its first instance.
        news: dict[tuple[str, str, str], list[InstanceChange]] = defaultdict(list)
        for change in changes.instances:
            if (row := self._row(change.key)) and _apply(row, change):
                key = change.key
                news[key.dag_id, key.run_id, key.task_id].append(change)
        for (dag_id, run_id, task_id), of_task in news.items():
            # A reader that has gone, like `head`, is no reason to stop the tasks.
            with suppress(OSError):
                self._view.changed(self.runs[dag_id, run_id][task_id], of_task)

    async def watch(self, session: Session) -> None:
        """Run until cancelled."""
        busy_at = time.monotonic()
        while True:
            rows = [row for run in self.runs.values() for row in run.values()]
            with suppress(TurbofanError, OSError):
                self._count_items(session)
                if any(row.counts[state] for row in rows for state in ACTIVE):
                    busy_at, self._notice = time.monotonic(), ""
                elif time.monotonic() - busy_at >= QUIET_S:
                    busy_at = time.monotonic()
                    await self._explain(session)
                self._view.refresh(rows, self._notice)
            await asyncio.sleep(TICK_S)

    def _row(self, key: InstanceKey | Ref) -> TaskRow | None:
        return self.open(key.dag_id, key.run_id).get(key.task_id or "")

    def _count_items(self, session: Session) -> None:
        for (dag_id, run_id), rows in self.runs.items():
            streams = [task_id for task_id, row in rows.items() if row.is_running and row.is_stream]
            if streams:
                with session.database.read() as connection:
                    found = progress_in_run(connection, dag_id, run_id, streams)
                for task_id, progress in found.items():
                    rows[task_id].items = progress

    async def _explain(self, session: Session) -> None:
        self._notice = ""
        for run in session.unfinished_runs():
            for waiter in await session.link.call(Why(run.dag_id, run.run_id)):
                ref, reason = waiter.ref, waiter.reason
                if reason.kind in _OBVIOUS:
                    continue
                label = f"Run {ref.run_id} of {ref.dag_id}"
                if row := self._row(ref):
                    label, row.note = row.label, reason.text
                else:
                    self._notice = f"{label} waits: {reason.text}"
                if (ref, reason.kind) not in self._explained:
                    self._explained.add((ref, reason.kind))
                    self._view.waits(label, reason.text)


def _apply(row: TaskRow, change: InstanceChange) -> bool:
    """Returns whether the change is news."""
    state = change.state
    is_news = row.states.get(change.key.map_index) is not state
    row.put(change.key.map_index, state)
    if change.try_number != row.try_number and not row.is_mapped:
        row.started = None
    row.try_number = change.try_number
    failed = state in (TaskState.FAILED, TaskState.UP_FOR_RETRY)
    row.note = change.cause if failed and not row.is_mapped else ""
    if state is TaskState.RUNNING and row.started is None:
        row.started = time.time()
    row.ended = time.time() if row.is_finished or row.state is TaskState.UP_FOR_RETRY else None
    if not row.is_running:
        row.items = None  # The last count that was read is behind by now.
    return is_news
