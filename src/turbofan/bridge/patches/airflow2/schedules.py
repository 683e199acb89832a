"""Airflow 2's defaults for a DAG's schedule, and its methods that step through one.

A run starts when its data interval ends, a DAG without a schedule runs daily, and every interval
since `start_date` is caught up. A DAG is made before its file's dialect is final, so it remembers
which of these it left open, and `apply_defaults` fills them in once the file has run.
"""

import functools
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from airflow.sdk import CronDataIntervalTimetable, DeltaDataIntervalTimetable, timezone
from dateutil.relativedelta import relativedelta

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2 import dialect
from turbofan.bridge.timetables import scheduling_timetable

_LEFT_OPEN = "_turbofan_left_open"
_SCHEDULES = ("schedule", "schedule_interval", "timetable")


def noting_defaults(init: Any) -> Any:
    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        dialect.adopt(self)
        if "schedule_interval" in kwargs:
            self.timetable = _with_intervals(self, self.schedule) or self.timetable
        given = {*kwargs, *(["schedule"] if kwargs.keys() & _SCHEDULES else [])} - {"timetable"}
        names = {"catchup", "schedule", "timetable"} - given
        vars(self)[_LEFT_OPEN] = {name: getattr(self, name) for name in names}
        if dialect.of(self) == 2:
            apply_defaults(self)

    return __init__


def noting_assignments(assign: Any) -> Any:
    """`dag.catchup = False` counts as much as the argument."""

    def __setattr__(self: Any, name: str, value: Any) -> None:
        vars(self).get(_LEFT_OPEN, {}).pop(name, None)
        assign(self, name, value)

    return __setattr__


def apply_defaults(dag: Any) -> None:
    vars(dag).update(vars(dag).get(_LEFT_OPEN, {}))
    if dialect.of(dag) == 2:
        vars(dag).update(_old_defaults(dag))


def depends_on_dialect(dag: Any) -> bool:
    """Whether a DAG that has Airflow 3's defaults would get other runs with Airflow 2's."""
    old = _old_defaults(dag)
    timetable = old.get("timetable", dag.timetable)
    if type(timetable) is not type(dag.timetable):
        return True
    repeats = timetable.can_be_scheduled and dag.schedule not in ("@once", "@continuous")
    return bool(repeats and old.get("catchup", dag.catchup) != dag.catchup)


def _old_defaults(dag: Any) -> dict[str, Any]:
    """Without a start date, Airflow 2 has nothing to catch up and never uses its daily schedule."""
    left_open = vars(dag).get(_LEFT_OPEN, {})
    old: dict[str, Any] = {}
    has_start = _earliest(dag) is not None
    if has_start and {"schedule", "timetable"} <= left_open.keys():
        old["schedule"] = timedelta(days=1)
    schedule = old.get("schedule", dag.schedule)
    has_intervals = not isinstance(schedule, str) or _flag("create_cron_data_intervals")
    if "timetable" in left_open and has_intervals and (new := _with_intervals(dag, schedule)):
        old["timetable"] = new
    # For a DAG that waits for assets, Airflow 3 has given `catchup` another meaning.
    waits = type(dag.timetable).__name__ == "AssetTriggeredTimetable"
    if "catchup" in left_open and has_start and not waits:
        old["catchup"] = _flag("catchup_by_default")
    return old


def _flag(name: str) -> bool:
    return dialect.CONFIG.flag("scheduler", name, True)


def _with_intervals(dag: Any, schedule: Any) -> Any:
    if isinstance(schedule, timedelta | relativedelta):
        return DeltaDataIntervalTimetable(schedule)
    if isinstance(schedule, str) and schedule not in ("@once", "@continuous"):
        return CronDataIntervalTimetable(schedule, dag.timezone)
    return None


def _aware(moment: Any) -> Any:
    return timezone.coerce_datetime(moment)


def _earliest(dag: Any) -> Any:
    dates = [dag.default_args.get("start_date"), *(each.start_date for each in (dag, *dag.tasks))]
    return min(map(_aware, filter(None, dates)), default=None)


def _latest(dag: Any) -> Any:
    ends = [task.end_date for task in dag.tasks]
    dates = [dag.end_date, *(ends if all(ends) else ())]
    return max(map(_aware, filter(None, dates)), default=None)


def _next_info(
    dag: Any, last: Any, earliest: Any = None, latest: Any = None, catchup: bool = True
) -> Any:
    from airflow.timetables.base import TimeRestriction

    return scheduling_timetable(dag.timetable).next_dagrun_info(
        last_automated_data_interval=last, restriction=TimeRestriction(earliest, latest, catchup)
    )


def _around(dag: Any, moment: datetime) -> tuple[Any, Any]:
    """The times before and after this one, for a schedule that is made of intervals."""
    timetable = scheduling_timetable(dag.timetable)
    times = "DataInterval" in type(timetable).__name__ and sdk.times_around(
        timetable, _aware(moment)
    )
    return times or (None, None)


class DagMethods:
    """Added to `DAG`. The parameters have Airflow 2's names."""

    def previous_schedule(self: Any, dttm: datetime) -> Any:
        return _around(self, dttm)[0]

    def following_schedule(self: Any, dttm: datetime) -> Any:
        info = self.next_dagrun_info(self.infer_automated_data_interval(dttm), restricted=False)
        return info and info.data_interval.start

    def normalize_schedule(self: Any, dttm: datetime) -> Any:
        following = self.following_schedule(dttm)
        return following if following and self.previous_schedule(following) != dttm else dttm

    def infer_automated_data_interval(self: Any, logical_date: datetime) -> Any:
        from airflow.timetables.base import DataInterval

        start = _aware(logical_date)
        return DataInterval(start, _around(self, start)[1] or start)

    def get_run_data_interval(self: Any, run: Any) -> Any:
        from airflow.timetables.base import DataInterval

        ends = (run.data_interval_start, run.data_interval_end)
        return DataInterval(*map(_aware, ends))

    def next_dagrun_info(self: Any, last_automated_dagrun: Any, *, restricted: bool = True) -> Any:
        last = last_automated_dagrun
        if isinstance(last, datetime):
            last = self.infer_automated_data_interval(last)
        if not restricted:
            return _next_info(self, last)
        return _next_info(self, last, _earliest(self), _latest(self), self.catchup)

    def iter_dagrun_infos_between(
        self: Any, earliest: Any, latest: Any, *, align: bool = True
    ) -> Iterator[Any]:
        from airflow.timetables.base import DagRunInfo

        earliest, latest = map(_aware, (earliest or _earliest(self), latest))
        info = _next_info(self, None, earliest, latest)
        if not align and not (info and info.logical_date == earliest):
            yield DagRunInfo.interval(earliest, info.logical_date if info else latest)
        while info:
            yield info
            info = _next_info(self, info.data_interval, earliest, latest)

    def get_run_dates(self: Any, start_date: Any, end_date: Any = None) -> list[Any]:
        infos = self.iter_dagrun_infos_between(start_date, end_date or timezone.utcnow())
        return [info.logical_date for info in infos]

    def date_range(self: Any, start_date: Any, *, end_date: Any = None) -> list[Any]:
        end = end_date or timezone.utcnow()
        return [
            info.logical_date
            for info in self.iter_dagrun_infos_between(start_date, end, align=False)
        ]

    def is_fixed_time_schedule(self: Any) -> bool:
        from croniter import croniter

        if not (expression := getattr(self.timetable, "expression", None)):
            return True
        cron = croniter(expression)
        return bool(cron.get_next(datetime).time() == cron.get_next(datetime).time())

    @property
    def normalized_schedule_interval(self: Any) -> Any:
        if self.schedule == "@once":
            return None
        return getattr(self.timetable, "expression", self.schedule)
