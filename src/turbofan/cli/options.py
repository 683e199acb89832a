"""Options that several commands share, and the reading of their values."""

import getpass
import json
import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from turbofan.errors import Invalid

if TYPE_CHECKING:
    from turbofan.settings import Settings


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
MapIndex = Annotated[int, typer.Option(help="One instance of a mapped task.")]


def json_object(text: str | None, option: str) -> dict[str, Any]:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    example = f"""Give an object, like {option} '{{"key": "value"}}'."""
    try:
        value = json.loads(text or "{}", parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{option} is not valid JSON: {error}. {example}") from None
    if not isinstance(value, dict):
        raise Invalid(f"{option} is not a JSON object. {example}")
    return value


def moment(text: str, option: str, settings: "Settings") -> datetime:
    """An ISO 8601 date or time. Without an offset it is in `[core] default_timezone`."""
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
