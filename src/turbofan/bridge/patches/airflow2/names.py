"""Stand-ins for the Airflow 2 functions that have no successor."""

from datetime import datetime, time, timedelta
from typing import Any, TypeVar

from airflow.sdk import AssetOrTimeSchedule, timezone

F = TypeVar("F")


def days_ago(
    n: float, hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0
) -> datetime:
    """Midnight, or the time given, `n` days back in `[core] default_timezone`."""
    from airflow.settings import TIMEZONE

    today = timezone.utcnow().astimezone(TIMEZONE).date()
    at = time(hour, minute, second, microsecond)
    return datetime.combine(today, at, TIMEZONE) - timedelta(days=n)


def apply_defaults(function: F) -> F:
    """Every operator's `__init__` has had this applied for it since Airflow 2.1."""
    return function


def dataset_or_time_schedule(*, timetable: Any, datasets: Any) -> AssetOrTimeSchedule:
    return AssetOrTimeSchedule(timetable=timetable, assets=datasets)
