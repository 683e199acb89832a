"""Tasks as the rows of a table, for the live display and the summary."""

from collections import Counter
from typing import TextIO

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.text import Text

from turbofan.cli.local.progress import TaskRow, tally, word
from turbofan.cli.output import one_line
from turbofan.core.states import TaskState

BAR_WIDTH = 16
PIPE_WIDTH = 1000

_LOOKS = {
    TaskState.SUCCESS: ("✓", "green"),
    TaskState.FAILED: ("✗", "red"),
    TaskState.UPSTREAM_FAILED: ("✗", "yellow"),
    TaskState.SKIPPED: ("-", "magenta"),
    TaskState.REMOVED: ("-", "dim"),
    TaskState.RUNNING: ("●", "cyan"),
    TaskState.NONE: ("·", "dim"),
}
_WAITING = ("○", "yellow")


def open_console(file: TextIO) -> Console:
    width = None if file.isatty() else PIPE_WIDTH
    return Console(file=file, width=width, markup=False, emoji=False, highlight=False)


def draw(rows: list[TaskRow], height: int, console: Console) -> list[Text]:
    """At most `height` lines. When not all tasks fit, the quiet ones are only counted."""
    shown = rows
    if len(rows) > height:
        wanted = {id(row) for row in sorted(rows, key=_dullness)[: max(1, height - 1)]}
        shown = [row for row in rows if id(row) in wanted]
    labels = [Text(one_line(row.label)) for row in shown]
    label_width = min(max((label.cell_len for label in labels), default=0), console.width // 2)
    state_width = max([len("success"), *(len(word(row.state)) for row in shown)])
    time_width = max([len("999 ms"), *(len(row.elapsed) for row in shown)])
    lines = []
    for row, label in zip(shown, labels, strict=True):
        symbol, style = _LOOKS.get(row.state, _WAITING)
        label.truncate(label_width, overflow="ellipsis", pad=True)
        line = Text.assemble(
            "  ",
            (f"{symbol} ", style) if console.encoding.startswith("utf") else "",
            label,
            (f"  {word(row.state):{state_width}}", style),
            (f"  {row.elapsed:>{time_width}}  ", "dim"),
            _bar(row, console),
            one_line(row.details()),
        )
        line.rstrip()
        lines.append(line)
    if shown is not rows:
        rest = Counter(row.state for row in rows) - Counter(row.state for row in shown)
        lines.append(Text(f"  and {len(rows) - len(shown):,} more: {tally(rest)}", style="dim"))
    return lines


def _bar(row: TaskRow, console: Console) -> Text:
    fraction = row.fraction_done
    if fraction is None or row.is_finished or not console.is_terminal:
        return Text()
    bar = ProgressBar(total=1, completed=fraction, width=BAR_WIDTH, complete_style="cyan")
    text = Text.assemble(*((part.text, part.style or "") for part in console.render(bar)))
    text.truncate(BAR_WIDTH + 1, pad=True)
    return text


def _dullness(row: TaskRow) -> tuple[int, float]:
    if row.state in (TaskState.RUNNING, TaskState.FAILED):
        return 0, 0
    if row.state is TaskState.NONE:
        return 3, 0
    return (2, -(row.ended or 0)) if row.is_finished else (1, 0)
