"""A task's log, which is JSON lines, as text for a person."""

import json

from turbofan.logs import LogLine

STDOUT = "task.stdout"

_BOOKKEEPING = ("logger", "filename", "lineno", "error_detail")
_IDENTITY = ("ti", "ti_id", "dag_id", "run_id", "task_id", "map_index", "try_number")
"""The SDK adds these to its lines, and whoever reads a try's log knows them."""
_FOLD_MARKS = ("::group::", "::endgroup::")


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
    return "\n".join(filter(None, (head, line.traceback)))


def format_json(line: LogLine) -> str:
    return json.dumps(
        {"timestamp": line.timestamp, "level": line.level, "event": line.event, **line.fields}
    )
