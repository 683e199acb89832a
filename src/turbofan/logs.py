"""Reading a try's log a piece at a time, so that its size does not matter.

The worker has masked what it knew to be secret. A reader's `masker` may know more, and is applied
before any filter, so that a search cannot find a secret either.
"""

import os
import re
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from turbofan.errors import Invalid
from turbofan.masking.masker import Masker

SCAN_BYTES = 4 * 1024 * 1024
"""How much one call looks at. A search that finds nothing there says where to go on."""

LEVELS = ("debug", "info", "warning", "error", "critical")

CONTEXT_FIELDS = frozenset(
    {"dag_id", "run_id", "task_id", "map_index", "try_number", "ti_id", "ti"}
    | {"logger", "filename", "lineno", "loc"}
)
"""The SDK puts these on every line, so they tell no line from another."""

_RUNNER = ("/airflow/sdk/", "/turbofan/bridge/", "/turbofan/stream/", "/operators/python.py")
"""The frames on the way into a task, which are the same for every failure."""

_SHOWN_APART = CONTEXT_FIELDS | {"item", "error_detail"}
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class LogLine(Struct, frozen=True):
    offset: int
    timestamp: str | None
    level: str
    event: str
    fields: dict[str, Any]
    """All but the three above."""

    @property
    def own_fields(self) -> dict[str, Any]:
        return {name: value for name, value in self.fields.items() if name not in _SHOWN_APART}

    @property
    def traceback(self) -> str:
        """The exception that was logged with it, much as Python prints one."""
        detail = self.fields.get("error_detail")
        try:
            return "\n".join(_exception_lines(detail)) if detail else ""
        except (KeyError, TypeError):
            # A task can log a field of this name itself.
            return str(detail)


class LogPiece(Struct, frozen=True):
    lines: list[LogLine]
    """In the order of the file."""
    start: int
    end: int
    """The bytes that were looked at: go on with `read_before(start)` or `read_after(end)`."""
    has_more: bool
    """Whether there are lines beyond, in the direction of the read."""


class LogFilter(Struct, frozen=True):
    min_level: str | None = None
    text: str | None = None
    """Found in the line as it is shown, with its fields and traceback, in any letter case."""
    item: int | None = None
    """The index of a stream's item."""

    def __post_init__(self) -> None:
        if self.min_level not in (None, *LEVELS):
            raise Invalid(f"A log level is one of {', '.join(LEVELS)}, not {self.min_level!r}.")

    def accepts(self, line: LogLine) -> bool:
        if self.item is not None and line.fields.get("item") != self.item:
            return False
        if self.min_level and line.level in LEVELS[: LEVELS.index(self.min_level)]:
            return False
        if not self.text:
            return True
        own = (f"{name}={value}" for name, value in line.own_fields.items())
        item = f"item {line.fields['item']} " if "item" in line.fields else ""
        shown = " ".join((item + line.event, *own, line.traceback))
        return self.text.casefold() in without_terminal_codes(shown).casefold()


EVERYTHING = LogFilter()


def without_terminal_codes(text: str) -> str:
    return _TERMINAL_CODE.sub("", text)


def read_after(
    path: Path,
    offset: int = 0,
    limit: int = 1000,
    wanted: LogFilter = EVERYTHING,
    masker: Masker | None = None,
) -> LogPiece:
    """The first lines from `offset` on. A line that is still being written is left for later."""
    lines: list[LogLine] = []
    end = offset
    for raw in _whole_lines(path, offset):
        if len(lines) >= limit or end - offset >= SCAN_BYTES:
            return LogPiece(lines, offset, end, has_more=True)
        if wanted.accepts(line := _parse(raw, end, masker)):
            lines.append(line)
        end += len(raw)
    return LogPiece(lines, offset, end, has_more=False)


def read_before(
    path: Path,
    offset: int | None = None,
    limit: int = 1000,
    wanted: LogFilter = EVERYTHING,
    masker: Masker | None = None,
) -> LogPiece:
    """The last lines that end by `offset`, or the last of the file."""
    base, window = _window(path, offset)
    lines: list[LogLine] = []
    stop = len(window)
    while stop > 0 and len(lines) < limit:
        start = window.rfind(b"\n", 0, stop - 1) + 1
        if wanted.accepts(line := _parse(window[start:stop], base + start, masker)):
            lines.append(line)
        stop = start
    return LogPiece(lines[::-1], base + stop, base + len(window), has_more=base + stop > 0)


def read_tail(
    path: Path, limit: int, wanted: LogFilter = EVERYTHING, masker: Masker | None = None
) -> LogPiece:
    """The last lines, however far back they are."""
    piece = read_before(path, None, limit, wanted, masker)
    lines, end = piece.lines, piece.end
    while piece.has_more and len(lines) < limit:
        piece = read_before(path, piece.start, limit - len(lines), wanted, masker)
        lines = piece.lines + lines
    return LogPiece(lines, piece.start, end, piece.has_more)


def read_whole(path: Path, masker: Masker) -> Iterator[bytes]:
    """The file as it is written, but masked, in pieces."""
    with path.open("rb") as file:
        while lines := file.readlines(SCAN_BYTES // 4):
            yield b"".join(_masked(raw, masker) for raw in lines)


def _masked(raw: bytes, masker: Masker) -> bytes:
    text = raw.decode(errors="replace")
    if not masker.may_mask_json(text):
        return raw
    try:
        return msgspec.json.encode(masker.value(_decode(text))) + b"\n"
    except msgspec.DecodeError:
        return masker.text(text).encode()


def _exception_lines(chain: Any) -> Iterator[str]:
    """From structlog's list of exceptions, which has the last one raised first."""
    for number, error in enumerate(reversed(chain)):
        if number:
            yield from ("", "which led to", "")
        frames = error["frames"]
        yield "Traceback (most recent call last):"
        own = dropwhile(lambda frame: any(part in frame["filename"] for part in _RUNNER), frames)
        for frame in [*own] or frames[-1:]:
            yield f'  File "{frame["filename"]}", line {frame["lineno"]}, in {frame["name"]}'
        yield f"{error['exc_type']}: {error['exc_value']}"
        yield from error.get("exc_notes") or ()
        for member in error.get("exceptions") or ():
            yield from (f"  | {line}" for line in _exception_lines(member))


def _whole_lines(path: Path, offset: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            for raw in file:
                if not raw.endswith(b"\n"):
                    return
                yield raw
    except FileNotFoundError:
        return


def _window(path: Path, offset: int | None) -> tuple[int, bytes]:
    """The whole lines of one scan before `offset`, or one longer line, and where they start."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            end = size if offset is None else min(offset, size)
            span = SCAN_BYTES
            while True:
                base = file.seek(max(0, end - span))
                window = file.read(end - base)
                start, stop = window.find(b"\n") + 1 if base else 0, window.rfind(b"\n") + 1
                if start < stop or base == 0:
                    return base + start, window[start:stop]
                span *= 2
    except FileNotFoundError:
        return 0, b""


def parse_lines(text: str, masker: Masker | None = None) -> list[LogLine]:
    """For a piece of a log that is kept outside its file."""
    return [_parse(raw, 0, masker) for raw in text.encode().splitlines(keepends=True)]


def _parse(raw: bytes, offset: int, masker: Masker | None) -> LogLine:
    raw = raw if masker is None else _masked(raw, masker)
    try:
        fields = _decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # A full disk or a crash can leave half a line.
        fields = {"event": raw.decode(errors="replace").rstrip("\n")}
    timestamp = fields.pop("timestamp", None)
    level, event = fields.pop("level", "info"), fields.pop("event", "")
    return LogLine(offset, timestamp and str(timestamp), str(level), str(event), fields)
