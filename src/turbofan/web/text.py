"""How values are written on a page.

Jinja escapes all text. This is the only module that may mark text as safe HTML.
"""

import inspect
import json
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import pygments
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from turbofan import clock
from turbofan.core.reasons import Reason
from turbofan.core.states import FINISHED, TaskState
from turbofan.logs import without_terminal_codes
from turbofan.nesting import MAX_DEPTH
from turbofan.operations.rollup import MOST_NOTABLE_FIRST, Rollup

MAX_SHOWN_CHARS = 20_000
MAX_SHOWN_ENTRIES = 500
MAX_HIGHLIGHTED_CHARS = 60_000

# An image would be a request to another host, and an aligned cell an inline style.
_markdown = MarkdownIt("js-default").disable("image")
_markdown.add_render_rule("th_open", lambda *_: "<th>")
_markdown.add_render_rule("td_open", lambda *_: "<td>")


def words(name: str) -> str:
    return "no status" if name == "none" else name.replace("_", " ")


def summary(rollup: Rollup) -> str:
    if rollup.total == 1:
        return words(rollup.state)
    return ", ".join(f"{count:,} {words(state)}" for state, count in rollup.parts)


def progress(rollup: Rollup) -> str:
    """Only what has succeeded is called done. Other endings come first, by their own names."""
    done = rollup.counts.get(TaskState.SUCCESS, 0)
    if rollup.finished == done:
        return f"{done:,} of {rollup.total:,} done"
    ended = (s for s in MOST_NOTABLE_FIRST if s in FINISHED and s is not TaskState.SUCCESS)
    parts = [f"{rollup.counts[s]:,} {words(s)}" for s in ended if rollup.counts.get(s)]
    return ", ".join([*parts, f"{done:,} done"] if done else parts)


def number(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.3g}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s".replace(".0 ", " ")
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days} d {hour} h"
    return (f"{hour} h {minute} min" if hour else f"{minute} min {second} s").replace(" 0 s", "")


def time(value: datetime | None, form: str = "full") -> Markup:
    """In UTC, until static/time.js has put it in the viewer's zone and this form."""
    if value is None:
        return Markup('<span class="faint">&ndash;</span>')
    return Markup('<time datetime="{}" data-format="{}">{}</time>').format(
        value.isoformat(timespec="milliseconds"), form, f"{value:%Y-%m-%d %H:%M:%S %Z}"
    )


def ds(logical_date: datetime) -> str:
    """As a template gets it."""
    return logical_date.astimezone(UTC).date().isoformat()


def explanation(reason: Reason) -> Markup:
    """A reason's text, with the time in it in the viewer's zone."""
    if reason.until is None:
        return escape(reason.text)
    written = reason.until.isoformat(sep=" ", timespec="seconds")
    return time(reason.until).join(reason.text.split(written))


def seconds_taken(start: datetime | None, end: datetime | None) -> float:
    return max(0, ((end or clock.now()) - start).total_seconds()) if start else 0


def took(start: datetime | None, end: datetime | None) -> str:
    """A duration, which keeps counting if it has no end yet."""
    return duration(seconds_taken(start, end)) if start and end else time(start, "elapsed")


def clipped(text: str, limit: int = MAX_SHOWN_CHARS) -> str:
    shown = without_terminal_codes(text[:limit])
    return shown if len(text) <= limit else f"{shown}… ({len(text) - limit:,} more characters)"


def abridged(value: Any) -> Any:
    """The first entries of a JSON value, so that masking and printing it take bounded time."""
    room = MAX_SHOWN_ENTRIES

    def start_of(part: Any, depth: int) -> Any:
        nonlocal room
        if not isinstance(part, dict | list):
            return part
        if depth == MAX_DEPTH:
            return "…"
        kept: dict[object, Any] = {}
        for key, entry in part.items() if isinstance(part, dict) else enumerate(part):
            if not room:
                kept["…"] = f"… {len(part) - len(kept):,} more"
                break
            room -= 1
            kept[key] = start_of(entry, depth + 1)
        return kept if isinstance(part, dict) else list(kept.values())

    return start_of(value, 0)


def pretty(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    if isinstance(value, str):
        return clipped(value)
    compact = json.dumps(value, ensure_ascii=False)
    if not 80 < len(compact) < MAX_SHOWN_CHARS:
        return clipped(compact)
    return json.dumps(value, ensure_ascii=False, indent=2)


@lru_cache(maxsize=32)
def markdown(text: str) -> Markup:
    return Markup(_markdown.render(inspect.cleandoc(text)))


@lru_cache(maxsize=16)
def python_lines(code: str) -> list[Markup]:
    if len(code) > MAX_HIGHLIGHTED_CHARS:
        return [escape(line) for line in code.split("\n")]
    html = pygments.highlight(code, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True))
    return [Markup(line) for line in html.removesuffix("\n").split("\n")]
