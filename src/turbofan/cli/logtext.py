"""A task's log, which is JSON lines, as text for a person."""

import json
from itertools import dropwhile
from typing import Any

from turbofan.logs import LogLine

STDOUT = "task.stdout"

_BOOKKEEPING = ("logger", "filename", "lineno", "error_detail")
_IDENTITY = ("ti", "ti_id", "dag_id", "run_id", "task_id", "map_index", "try_number")
"""The SDK adds these to its lines, and whoever reads a try's log knows them."""
_FOLD_MARKS = ("::group::", "::endgroup::")
_RUNNER = ("/airflow/sdk/", "/turbofan/bridge/", "/turbofan/stream/", "/operators/python.py")


def format_lines(lines: list[LogLine]) -> list[str]:
    return [_format_line(line) for line in lines if not line.event.startswith(_FOLD_MARKS)]


def _format_line(line: LogLine) -> str:
    hidden = _BOOKKEEPING + _IDENTITY if "ti_id" in line.fields else _BOOKKEEPING
    fields = "".join(
        f" {name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in line.fields.items()
        if name not in hidden
    )
    head = f"{(line.timestamp or '')[11:23]:12} {line.level.upper():7} {line.event}{fields}"
    return "\n".join([head, *_traceback(line.fields.get("error_detail"))])


def format_json(line: LogLine) -> str:
    return json.dumps(
        {"timestamp": line.timestamp, "level": line.level, "event": line.event, **line.fields}
    )


def _traceback(detail: Any) -> list[str]:
    """structlog's list of exceptions has the latest first."""
    if not isinstance(detail, list) or not all(isinstance(error, dict) for error in detail):
        return [] if detail is None else [str(detail)]
    lines = []
    for error in reversed(detail):
        lines.append("Traceback (most recent call last):")
        frames = error.get("frames") or []
        for frame in [*dropwhile(_is_runner, frames)] or frames[-1:]:
            place = f'"{frame.get("filename")}", line {frame.get("lineno")}'
            lines.append(f"  File {place}, in {frame.get('name')}")
        lines.append(f"{error.get('exc_type')}: {error.get('exc_value')}")
        lines.extend(error.get("exc_notes") or ())
    return lines


def _is_runner(frame: dict[str, Any]) -> bool:
    """The frames on the way into the task are the same for every failure."""
    return any(part in str(frame.get("filename")) for part in _RUNNER)
