"""Printing. Users' text is never markup, and never a command to the terminal."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from turbofan.cli.options import Format

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return clean(text).replace("\n", r"\n").replace("\t", r"\t")


def say(text: str = "") -> None:
    print(clean(text), flush=True)


def warn(text: str) -> None:
    print(clean(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    warn(f"Error: {text}")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=_plain), flush=True)


def show(rows: Sequence[Mapping[str, Any]], format: Format) -> None:
    """Print records that have the same fields."""
    if format is Format.JSON:
        show_json(rows)
    elif format is Format.YAML:
        import yaml

        data = json.loads(json.dumps(rows, default=_plain))
        print(yaml.safe_dump(data, sort_keys=False), end="", flush=True)
    elif not rows:
        warn("Nothing was found.")
    else:
        cells = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
        print("\n".join(_align(cells, ruled=format is Format.TABLE)), flush=True)


def _align(cells: list[list[str]], ruled: bool) -> list[str]:
    """Cells are never wrapped or cut, so that an id can be copied and a line can be grepped."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    separator = " | " if ruled else "  "
    lines = [
        separator.join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]
    if ruled:
        lines.insert(1, "=+=".join("=" * width for width in widths))
    return lines


def _cell(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        value = json.dumps(value, default=_plain, ensure_ascii=False)
    return "" if value is None else one_line(_plain(value))


def _plain(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)
