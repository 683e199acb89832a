"""A DAG's timetable and the dates that bound it."""

from datetime import datetime
from typing import Any

from airflow.sdk import DAG
from airflow.sdk.definitions.timetables.assets import AssetTriggeredTimetable
from airflow.sdk.definitions.timetables.simple import NullTimetable

from turbofan.bridge import sdk
from turbofan.bridge.parse.describe import assets
from turbofan.bridge.parse.describe.problems import Refused
from turbofan.bridge.parse.describe.values import instant, module_name, plain
from turbofan.bridge.timetables import simple_timetable
from turbofan.core.spec import ScheduleSpec


def describe_schedule(dag: DAG) -> ScheduleSpec:
    start_date, end_date = _bounds(dag)
    bounds: dict[str, Any] = {
        "catchup": bool(dag.catchup),
        "start_date": start_date,
        "end_date": end_date,
        "timezone": dag.timezone.name,
    }
    if type(dag.timetable) is NullTimetable:
        return ScheduleSpec(description="Never, external triggers only", **bounds)
    if type(dag.timetable) is AssetTriggeredTimetable:
        condition = assets.condition(dag.timetable.asset_condition)
        return ScheduleSpec(
            summary="Asset", description="Triggered by assets", assets=condition, **bounds
        )
    if simple := simple_timetable(dag.timetable):
        if _never_comes(dag.timetable):
            summary = simple.timetable.summary
            return ScheduleSpec(summary=summary, description="Never: no such date", **bounds)
        return ScheduleSpec(
            timetable=simple.encoded,
            summary=simple.timetable.summary,
            description=simple.timetable.description,
            is_timed=True,
            has_intervals="interval" not in simple.encoded["__var"],
            **bounds,
        )
    return _any_schedule(dag, bounds)


def _never_comes(timetable: Any) -> bool:
    """Some teams write the 31st of February for a DAG that is only triggered."""
    from croniter import CroniterBadDateError, croniter

    try:
        if expression := getattr(timetable, "expression", None):
            croniter(expression).get_next()
    except CroniterBadDateError:
        return True
    return False


def _any_schedule(dag: DAG, bounds: dict[str, Any]) -> ScheduleSpec:
    from airflow.timetables.assets import AssetOrTimeSchedule
    from airflow.timetables.simple import AssetTriggeredTimetable as AssetsOnly
    from airflow.timetables.simple import ContinuousTimetable

    timetable = _scheduling_timetable(dag)
    timed = timetable.timetable if type(timetable) is AssetOrTimeSchedule else timetable
    is_asset_only = type(timed) is AssetsOnly
    condition = timetable.asset_condition
    return ScheduleSpec(
        timetable={} if is_asset_only else _encoded(timed),
        summary=None if timetable.summary == "None" else str(timetable.summary),
        description=str(timetable.description or ""),
        is_timed=bool(timed.can_be_scheduled) and not is_asset_only,
        is_continuous=isinstance(timed, ContinuousTimetable),
        has_intervals=_has_intervals(timed),
        assets=assets.condition(condition) if condition else None,
        **bounds,
    )


def _scheduling_timetable(dag: DAG) -> Any:
    """The timetable as the planner will decode it, so that what cannot be fails here."""
    from airflow.serialization.decoders import decode_timetable
    from airflow.serialization.helpers import TimetableNotRegistered

    try:
        timetable = decode_timetable(_encoded(dag.timetable))
    except TimetableNotRegistered as error:
        raise Refused(
            f"The timetable {module_name(error.type_string)} is not registered. Put it in a module "
            "in the plugins folder, and list it in the `timetables` of an AirflowPlugin."
        ) from None
    for part in (timetable, getattr(timetable, "timetable", None)):
        if getattr(part, "partitioned", False) or getattr(part, "partitioned_at_runtime", False):
            raise Refused(
                f"DAG {dag.dag_id!r} uses {type(part).__name__}, and asset partitions are not "
                "supported. Schedule it by time or on whole assets."
            )
        if part and type(part).generate_run_id.__module__.split(".")[0] != "airflow":
            raise Refused(
                f"The timetable {type(part).__name__} has its own generate_run_id, which is not "
                "supported: a run's id is its type and its time. Remove the method."
            )
    timetable.validate()
    return timetable


def _encoded(timetable: Any) -> dict[str, Any]:
    from airflow.serialization.encoders import encode_timetable

    encoded: dict[str, Any] = plain(encode_timetable(timetable))
    inner = encoded["__var"].get("timetable") if "AssetOrTime" in encoded["__type"] else encoded
    # The SDK's class neither sorts its dates nor writes a field that the decoder needs.
    if inner and inner["__type"] == "airflow.timetables.events.EventsTimetable":
        fields = inner["__var"]
        fields["event_dates"].sort(key=datetime.fromisoformat)
        fields.setdefault(
            sdk.EVENTS_SUMMARY_FIELD,
            fields["description"] or f"{len(fields['event_dates'])} events",
        )
    return encoded


def _has_intervals(timetable: Any) -> bool:
    from airflow.timetables import simple, trigger

    kind = type(timetable)
    if kind in (trigger.CronTriggerTimetable, trigger.DeltaTriggerTimetable):
        return bool(timetable.serialize()["interval"])
    return bool(kind.__module__ != simple.__name__)


def _bounds(dag: DAG) -> tuple[datetime | None, datetime | None]:
    """From the earliest start to the latest end. A task with no end keeps the DAG going."""
    starts = [date for node in (dag, *dag.tasks) if (date := instant(node.start_date))]
    ends = [date for node in (dag, *dag.tasks) if (date := instant(node.end_date))]
    all_end = all(task.end_date for task in dag.tasks)
    return min(starts, default=None), max(ends, default=None) if all_end else instant(dag.end_date)
