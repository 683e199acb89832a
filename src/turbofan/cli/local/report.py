"""How a run ended: a document for scripts, and a summary for people."""

import shlex
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from turbofan import logs
from turbofan.cli.local.progress import TaskRow, tally
from turbofan.cli.local.table import draw, open_console
from turbofan.cli.logtext import STDOUT, format_lines
from turbofan.cli.output import clean, duration, one_line, plural
from turbofan.core.spec import DagSpec
from turbofan.core.states import RunState, TaskState
from turbofan.operations.streams import StreamProgress, progress_in_run
from turbofan.store.dags.specs import load_spec
from turbofan.store.database import Database
from turbofan.store.queries.instances import INSTANCES, InstanceRecord
from turbofan.store.queries.runs import RunRecord, get_run
from turbofan.store.queries.taskdata import XCOMS
from turbofan.store.runs.callback_failures import CALLBACK_FAILURES, CallbackFailure

MAX_ROWS = 30
MAX_LOGS = 3
TAIL_LINES = 15
MAX_LINE_CHARS = 4000


@dataclass(frozen=True)
class Report:
    database: Database
    run: RunRecord
    spec: DagSpec
    instances: list[InstanceRecord]
    progress: dict[str, StreamProgress]
    callback_failures: list[CallbackFailure]

    @classmethod
    def read(cls, database: Database, dag_id: str, run_id: str) -> "Report":
        with database.read() as connection:
            run = get_run(connection, dag_id, run_id)
            spec = load_spec(connection, run.version_id) if run.version_id else DagSpec(dag_id)
            instances = INSTANCES.where(run=run.id).fetch(connection)
            progress = progress_in_run(connection, dag_id, run_id)
            failures = CALLBACK_FAILURES.where(run=run.id).order_by("at").fetch(connection)
        # Sorted here, since a database's collation may put the ids in another order.
        instances.sort(key=lambda instance: (instance.task_id, instance.map_index))
        return cls(database, run, spec, instances, progress, failures)

    def document(self) -> dict[str, Any]:
        with self.database.read() as connection:
            xcoms = XCOMS.where(run=self.run.id, key="return_value").fetch(connection)
        values = {(xcom.task_id, xcom.map_index): xcom.value for xcom in xcoms}
        streams = {task.task_id for task in self.spec.tasks if task.stream}
        of_instance = {
            (part.task_id, part.map_index): StreamProgress([part])
            for stream in self.progress.values()
            for part in stream.instances
        }
        tasks = []
        for instance in self.instances:
            key = (instance.task_id, instance.map_index)
            log_file = self._log_file(instance)
            task: dict[str, Any] = {
                "task_id": instance.task_id,
                "map_index": instance.map_index,
                "state": None if instance.state is TaskState.NONE else instance.state,
                "try_number": instance.try_number,
                "start_date": _timestamp(instance.start_date),
                "end_date": _timestamp(instance.end_date),
                "pool": instance.pool,
                "pool_slots": instance.pool_slots,
                "log_file": str(log_file) if log_file.exists() else None,
            }
            if key in values:
                task["return_value"] = values[key]
            if instance.task_id in streams:
                items = of_instance.get(key, StreamProgress())
                task["items"] = {
                    "total": items.done if items.total is None else items.total,
                    "succeeded": items.succeeded,
                    "failed": items.failed,
                    "skipped": items.skipped,
                }
                if items.steps:
                    counts = ("name", "succeeded", "failed", "skipped", "upstream_failed")
                    task["steps"] = [{n: getattr(step, n) for n in counts} for step in items.steps]
            tasks.append(task)
        run = self.run
        whole = {"dag_id": run.dag_id, "run_id": run.run_id, "state": run.state, "tasks": tasks}
        names = ("task_id", "map_index", "try_number", "kind", "name", "error")
        failures = [{n: getattr(each, n) for n in names} for each in self.callback_failures]
        return whole | ({"callback_failures": failures} if failures else {})

    def summarize(self, file: TextIO, *, interrupted: bool = False, quote: bool = True) -> None:
        """With `quote`, also show the logs of failed tasks, or what the last task printed."""
        console = open_console(file)
        console.print()
        console.print(self._headline(interrupted), soft_wrap=True)
        for line in draw(self._rows(), MAX_ROWS, console):
            console.print(line, soft_wrap=True)
        self._list_callback_failures(console)
        failed = [instance for instance in self.instances if instance.state is TaskState.FAILED]
        if not quote or (not interrupted and self._quote_failures(console, failed)):
            return
        if self.run.state is RunState.SUCCESS:
            self._quote_last_task(console)
        folder = self.database.settings.home.run_logs(self.run.dag_id, self.run.run_id)
        if folder.exists():
            console.print(Text(f"\nLogs: {one_line(str(folder))}", style="dim"), soft_wrap=True)

    def _list_callback_failures(self, console: Console) -> None:
        if failures := self.callback_failures:
            lines = [
                one_line(f"{each.task_id or 'the run'}: {each.name}: {each.error}")
                for each in failures[:MAX_ROWS]
            ]
            run = shlex.join((self.run.dag_id, self.run.run_id))
            more = f"Their logs: turbofan dags list-callback-failures --log {run}"
            _quote(console, f"{plural(len(failures), 'callback')} failed:", [*lines, more])

    def _headline(self, interrupted: bool) -> Text:
        run = self.run
        counts = Counter(instance.state for instance in self.instances)
        if run.state is RunState.SUCCESS:
            verdict, style = "succeeded", "bold green"
        else:
            verdict, style = "was interrupted" if interrupted else "failed", "bold red"
        took = "" if run.duration is None else f" after {duration(run.duration)}"
        tasks = f"{plural(len(self.instances), 'task')}: {tally(counts)}" if counts else "no tasks"
        if run.state is RunState.FAILED and not interrupted and not counts[TaskState.FAILED]:
            tasks += f"; {run.cause}"
        return Text.assemble(
            (f"{one_line(run.dag_id)} {verdict}{took}", style),
            one_line(f" ({tasks})"),
            (f"\n  run {one_line(run.run_id)}", "dim"),
        )

    def _rows(self) -> list[TaskRow]:
        of_task: dict[str, list[InstanceRecord]] = {task.task_id: [] for task in self.spec.tasks}
        for instance in self.instances:
            of_task.setdefault(instance.task_id, []).append(instance)
        return [self._row(task_id, found) for task_id, found in of_task.items() if found]

    def _row(self, task_id: str, instances: list[InstanceRecord]) -> TaskRow:
        row = TaskRow(task_id, try_number=instances[0].try_number)
        for instance in instances:
            row.put(instance.map_index, instance.state)
        ran = [(i.start_date, i.end_date) for i in instances if i.try_number]
        row.started = min((start.timestamp() for start, _ in ran if start), default=None)
        row.ended = max((end.timestamp() for _, end in ran if end), default=None)
        row.items = self.progress.get(task_id)
        if row.state is TaskState.FAILED and not row.is_mapped:
            row.note = instances[0].cause
        return row

    def _quote_failures(self, console: Console, failed: list[InstanceRecord]) -> bool:
        """Returns whether there was a log to quote."""
        first_of_task: dict[str, InstanceRecord] = {}
        for instance in sorted(failed, key=lambda i: i.end_date or self.run.run_after):
            if self._log_file(instance).exists():
                first_of_task.setdefault(instance.task_id, instance)
        for instance in list(first_of_task.values())[:MAX_LOGS]:
            path = self._log_file(instance)
            title = f"The end of the log of {instance.ref}, try {instance.try_number}:"
            lines = logs.read_before(path, limit=TAIL_LINES).lines
            _quote(console, title, format_lines(lines))
            console.print(Text(one_line(str(path)), style="dim"), soft_wrap=True)
        return bool(first_of_task)

    def _quote_last_task(self, console: Console) -> None:
        """From the log and not the XCom, because only the log has its secrets masked."""
        ran = [instance for instance in self.instances if instance.try_number]
        last = max(ran, key=lambda i: i.end_date or self.run.run_after, default=None)
        if last and last.map_index < 0 and last.task_id not in self.progress:
            lines = logs.read_before(self._log_file(last), limit=10 * TAIL_LINES).lines
            if printed := [line.event for line in lines if line.fields.get("logger") == STDOUT]:
                _quote(console, f"{last.task_id} printed:", printed[-TAIL_LINES:])

    def _log_file(self, instance: InstanceRecord) -> Path:
        return self.database.settings.home.log_file(
            instance.dag_id,
            instance.run_id,
            instance.task_id,
            instance.map_index,
            instance.try_number,
        )


def _quote(console: Console, title: str, entries: list[str]) -> None:
    console.print(Text(f"\n{one_line(title)}", style="bold"), soft_wrap=True)
    for line in clean("\n".join(entries)).split("\n"):
        cut = " [...]" if len(line) > MAX_LINE_CHARS else ""
        console.print(Text(f"  {line[:MAX_LINE_CHARS]}{cut}"), soft_wrap=True)


def _timestamp(value: datetime | None) -> str | None:
    return value.isoformat(timespec="microseconds") if value else None
