"""A task's log, which is JSON lines, as text for a person."""

import json
from typing import Any

from turbofan.logs import LogLine

STDOUT = "task.stdout"

_BOOKKEEPING = ("logger", "filename", "lineno", "error_detail", "chan")


def format_line(line: LogLine) -> str:
    fields = "".join(
        f" {name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in line.fields.items()
        if name not in _BOOKKEEPING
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
        for frame in error.get("frames") or ():
            place = f'"{frame.get("filename")}", line {frame.get("lineno")}'
            lines.append(f"  File {place}, in {frame.get('name')}")
        lines.append(f"{error.get('exc_type')}: {error.get('exc_value')}")
        lines.extend(error.get("exc_notes") or ())
    return lines
