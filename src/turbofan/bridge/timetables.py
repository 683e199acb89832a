"""The everyday timetables, without Airflow's serialisation package.

That package loads Airflow's database models, which costs a parse a tenth of a second.
"""

import importlib
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import pendulum

_SDK = "airflow.sdk.definitions.timetables"


class Simple(NamedTuple):
    timetable: Any
    """The class of Airflow's that can schedule."""
    encoded: dict[str, Any]


def simple_timetable(given: Any) -> Simple | None:
    """For what `schedule=` makes of a cron expression or a `timedelta`."""
    kind = type(given)
    if kind.__module__ not in (f"{_SDK}.trigger", f"{_SDK}.interval"):
        return None
    if getattr(given, "interval", None) or getattr(given, "run_immediately", False) is not False:
        return None
    if kind.__name__ in ("DeltaTriggerTimetable", "DeltaDataIntervalTimetable"):
        return _delta(kind.__name__, given.delta) if isinstance(given.delta, timedelta) else None
    if kind.__name__ in ("CronTriggerTimetable", "CronDataIntervalTimetable"):
        zone = given.timezone
        name = zone.name if isinstance(zone, pendulum.Timezone) else zone
        return _cron(kind.__name__, given.expression, name) if isinstance(name, str) else None
    return None


def scheduling_timetable(given: Any) -> Any:
    """The class of Airflow's that can step through this schedule, whatever its kind."""
    if simple := simple_timetable(given):
        return simple.timetable
    if type(given).__module__ == f"{_SDK}.simple":
        return getattr(importlib.import_module("airflow.timetables.simple"), type(given).__name__)()
    from airflow.serialization.encoders import coerce_to_core_timetable

    return coerce_to_core_timetable(given)


def _delta(kind: str, delta: timedelta) -> Simple:
    from airflow.timetables import interval, trigger

    fields = {"delta": delta.total_seconds()}
    if kind == "DeltaDataIntervalTimetable":
        return _simple(interval.DeltaDataIntervalTimetable(delta), fields)
    return _simple(trigger.DeltaTriggerTimetable(delta), {**fields, "interval": 0.0})


@lru_cache(maxsize=256)
def _cron(kind: str, expression: str, zone: str) -> Simple:
    from airflow.timetables import interval, trigger

    fields = {"expression": expression, "timezone": zone}
    if kind == "CronDataIntervalTimetable":
        return _simple(interval.CronDataIntervalTimetable(expression, zone), fields)
    timetable = trigger.CronTriggerTimetable(expression, timezone=zone)
    return _simple(timetable, {**fields, "interval": 0.0, "run_immediately": False})


def _simple(timetable: Any, fields: dict[str, Any]) -> Simple:
    kind = type(timetable)
    return Simple(timetable, {"__type": f"{kind.__module__}.{kind.__name__}", "__var": fields})
