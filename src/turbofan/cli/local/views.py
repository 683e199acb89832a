"""Ways to show a run as it goes: a table that redraws itself, or one line for each event."""

import time
from pathlib import Path
from typing import TextIO

from rich.console import Group
from rich.live import Live
from rich.text import Text

from turbofan import logs
from turbofan.cli.local.progress import TaskRow, word
from turbofan.cli.local.table import draw, open_console
from turbofan.cli.logtext import format_lines
from turbofan.cli.output import clean, duration, one_line
from turbofan.core.states import TaskState
from turbofan.home import Home
from turbofan.protocol.work import InstanceChange

REPORT_EVERY_S = 5
SPARE_LINES = 4

_TROUBLE = (TaskState.FAILED, TaskState.UP_FOR_RETRY)
_UNREMARKABLE = (TaskState.NONE, TaskState.SCHEDULED, TaskState.QUEUED)


class View:
    """Shows nothing."""

    def begin(self, title: str) -> None:
        pass

    def changed(self, row: TaskRow, changes: list[InstanceChange]) -> None:
        pass

    def waits(self, label: str, reason: str) -> None:
        pass

    def refresh(self, rows: list[TaskRow], notice: str) -> None:
        pass

    def pause(self) -> None:
        """A debugger or a question needs the terminal."""

    def resume(self) -> None:
        pass

    def end(self) -> None:
        pass


class LiveView(View):
    def __init__(self, file: TextIO) -> None:
        self._console = open_console(file)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._title = ""
        self._began = time.monotonic()

    def begin(self, title: str) -> None:
        self._title = one_line(title)
        self._began = time.monotonic()
        self._live.start()

    def refresh(self, rows: list[TaskRow], notice: str) -> None:
        elapsed = duration(time.monotonic() - self._began)
        lines = [Text.assemble((self._title, "bold"), (f"  {elapsed}", "dim"))]
        if notice:
            lines.append(Text(f"  {one_line(notice)}", style="yellow"))
        lines += draw(rows, self._console.height - SPARE_LINES, self._console)
        for line in lines:
            line.truncate(self._console.width, overflow="ellipsis")
        self._live.update(Group(*lines), refresh=True)

    def pause(self) -> None:
        self._live.stop()

    def resume(self) -> None:
        self._live.start()

    def end(self) -> None:
        self._live.stop()


class PlainView(View):
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._reported = time.monotonic()

    def begin(self, title: str) -> None:
        self._print(title)

    def changed(self, row: TaskRow, changes: list[InstanceChange]) -> None:
        for change in changes:
            if change.key.map_index >= 0 and change.state in _TROUBLE:
                self._print(f"{row.label}[{change.key.map_index}] {change.state}: {change.cause}")
        if row.is_finished or not (row.is_mapped or row.state in _UNREMARKABLE):
            self._print_row(row)

    def waits(self, label: str, reason: str) -> None:
        self._print(f"{label} waits: {reason}")

    def refresh(self, rows: list[TaskRow], notice: str) -> None:
        if time.monotonic() - self._reported >= REPORT_EVERY_S:
            self._reported = time.monotonic()
            for row in rows:
                if row.is_running and (row.items or row.is_mapped):
                    self._print_row(row)

    def _print_row(self, row: TaskRow) -> None:
        took = f" in {row.elapsed}" if row.is_finished and row.elapsed else ""
        details = f": {row.details()}" if row.details() else ""
        self._print(f"{row.label} {word(row.state)}{took}{details}")

    def _print(self, text: str) -> None:
        print(time.strftime("%H:%M:%S"), one_line(text), file=self._file, flush=True)


class LogView(PlainView):
    """Also prints what the tasks log."""

    def __init__(self, file: TextIO, home: Home) -> None:
        super().__init__(file)
        self._home = home
        self._offsets: dict[Path, int] = {}
        self._growing: set[Path] = set()

    def changed(self, row: TaskRow, changes: list[InstanceChange]) -> None:
        for change in changes:
            key, number = change.key, change.try_number
            path = self._home.log_file(key.dag_id, key.run_id, key.task_id, key.map_index, number)
            if change.state not in _UNREMARKABLE:
                self._echo(path)
            if change.state in (TaskState.RUNNING, TaskState.DEFERRED):
                self._growing.add(path)
            else:
                self._growing.discard(path)
        super().changed(row, changes)

    def pause(self) -> None:
        for path in self._growing:
            while self._echo(path):
                pass

    def refresh(self, rows: list[TaskRow], notice: str) -> None:
        for path in self._growing:
            self._echo(path)
        super().refresh(rows, notice)

    def end(self) -> None:
        """Callbacks write to a log after its task's last change."""
        for path in self._offsets:
            while self._echo(path):
                pass

    def _echo(self, path: Path) -> bool:
        piece = logs.read_after(path, self._offsets.get(path, 0))
        self._offsets[path] = piece.end
        for text in format_lines(piece.lines):
            print(clean(text), file=self._file, flush=True)
        return piece.has_more


def view_for(file: TextIO) -> View:
    console = open_console(file)
    return LiveView(file) if file.isatty() and not console.is_dumb_terminal else PlainView(file)
