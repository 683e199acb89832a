"""Options that several commands share, and the reading of their values."""

import getpass
import json
import math
import re
import sys
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, overload

import typer

from turbofan.errors import Invalid
from turbofan.nesting import check_depth

if TYPE_CHECKING:
    from turbofan.settings import Settings

MAX_INT = 2**31 - 1
"""The largest number that every column of the store can hold."""


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    PLAIN = "plain"


Output = Annotated[
    Format, typer.Option("-o", "--output", case_sensitive=False, help="How to print the result.")
]
Yes = Annotated[bool, typer.Option("-y", "--yes", help="Do not ask before changing anything.")]
Conf = Annotated[
    str | None, typer.Option("-c", "--conf", metavar="JSON", help="The run's conf and params.")
]
DagId = Annotated[str, typer.Argument(metavar="DAG_ID")]
TaskId = Annotated[str, typer.Argument(metavar="TASK_ID")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or its logical date.")]
MapIndex = Annotated[int, typer.Option(min=-1, max=MAX_INT, help="One instance of a mapped task.")]
AnyIndex = Annotated[
    int | None,
    typer.Option("--map-index", min=-1, max=MAX_INT, help="One instance of a mapped task."),
]
Limit = Annotated[int | None, typer.Option(min=1, max=MAX_INT, help="Only the first ones.")]
ImportFile = Annotated[Path, typer.Argument(metavar="FILE", help="Or - for JSON on stdin.")]
ExportFile = Annotated[Path, typer.Argument(metavar="FILE", help="Or - for stdout.")]
Bundles = Annotated[
    list[str] | None, typer.Option("-B", "--bundle-name", help="Only this bundle. Repeatable.")
]
UnusedBundles = Annotated[list[str] | None, typer.Option("-B", "--bundle-name", hidden=True)]
"""Airflow needs it to find a DAG whose id is enough here."""
StartDate = Annotated[
    str | None, typer.Option("-s", "--start-date", metavar="DATE", help="The first logical date.")
]
EndDate = Annotated[
    str | None, typer.Option("-e", "--end-date", metavar="DATE", help="The last logical date.")
]

NEGATIVE_NUMBERS = {"ignore_unknown_options": True}
"""Lets -1 be an argument. Text arguments then need `not_an_option`."""


def not_an_option(value: str | None) -> str | None:
    if value and re.fullmatch(r"--?[A-Za-z][\w-]*(=.*)?", value) and "--" not in sys.argv:
        raise typer.BadParameter(f"there is no option {value}. If it is text, put -- before it.")
    return value


def json_object(text: str | None, option: str) -> dict[str, Any]:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    def finite(number: str) -> float:
        return float(number) if math.isfinite(float(number)) else refuse(number)

    example = f"""Give an object, like {option} '{{"key": "value"}}'."""
    try:
        value = json.loads(text or "{}", parse_constant=refuse, parse_float=finite)
        check_depth(value)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{option} is not valid JSON: {error}. {example}") from None
    if not isinstance(value, dict):
        raise Invalid(f"{option} is not a JSON object. {example}")
    return value


@overload
def moment(text: str, option: str, settings: "Settings") -> datetime: ...
@overload
def moment(text: str | None, option: str, settings: "Settings") -> datetime | None: ...
def moment(text: str | None, option: str, settings: "Settings") -> datetime | None:
    """An ISO 8601 date or time. Without an offset it is in `[core] default_timezone`."""
    if text is None:
        return None
    try:
        value = datetime.fromisoformat(text.strip().upper())
        return (value if value.tzinfo else _localize(value, settings)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise Invalid(
            f"{option} {text!r} is not a date. Write it like 2026-01-31 or 2026-01-31T08:00+01:00."
        ) from None


def pattern(text: str, option: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise Invalid(f"{option} {text!r} is not a regular expression: {error}.") from None


def user() -> str | None:
    """Who is typing, for the record of a run."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise Invalid("Nothing was changed. Answer y, or pass --yes.")


def _localize(value: datetime, settings: "Settings") -> datetime:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    name = settings.airflow.get("core", "default_timezone") or "utc"
    if name == "system":
        return value.astimezone()
    try:
        return value.replace(tzinfo=UTC if name.lower() == "utc" else ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError):
        raise Invalid(f"[core] default_timezone {name!r} is not a known time zone.") from None
