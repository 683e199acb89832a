"""The planner's process: it puts the scheduler's questions to Airflow's timetables."""

import socket
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice, takewhile
from multiprocessing.connection import Connection
from typing import Any

import msgspec
import pendulum
from airflow.serialization.decoders import decode_timetable
from airflow.serialization.helpers import TimetableNotRegistered
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction
from airflow.timetables.events import EventsTimetable

from turbofan import clock
from turbofan.bridge.parse.describe.problems import explain
from turbofan.bridge.parse.describe.values import instant
from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.errors import Invalid
from turbofan.protocol.work import MAX_DUE_SLOTS, ManualSlot, NextSlot, Plan, Planned, SlotsBetween

EVENT_GRACE = timedelta(minutes=5)
MAX_STEPS_IN_PLACE = 1000
"""After a change of schedule, a timetable may first offer dates that the old one has covered."""


def main(sock: socket.socket) -> None:
    with Connection(sock.detach()) as connection:
        while True:
            try:
                order = msgspec.msgpack.decode(connection.recv_bytes(), type=Plan)
            except (EOFError, ConnectionError):
                return
            connection.send_bytes(msgspec.msgpack.encode(answer(order)))


def answer(order: Plan) -> Planned:
    try:
        return Planned(order.plan, tuple(_slots(order.schedule, order.question)))
    except TimetableNotRegistered as error:
        cause = f"No plugin registers the timetable {error.type_string}. Check the plugins folder."
    except Invalid as error:
        cause = str(error)
    except Exception as error:
        problem = explain(error, "")
        place = f" at {problem.file}:{problem.line}" if problem.line else ""
        cause = f"The timetable failed{place}: {problem.message}"
    return Planned(order.plan, error=cause)


def _slots(
    schedule: ScheduleSpec, question: NextSlot | ManualSlot | SlotsBetween
) -> Iterator[RunSlot]:
    encoded = schedule.timetable or {"__type": "airflow.timetables.simple.NullTimetable"}
    timetable = _decoded(msgspec.json.encode({"__var": {}, **encoded}))
    match question:
        case NextSlot(last, changed_at, due_by):
            slots = _following(timetable, last, _bounds(timetable, schedule))
            # The one run of `@once` is dated at the DAG's start, however late it is asked for.
            if changed_at and timetable.periodic and not schedule.catchup:
                slots = (slot for slot in slots if slot.run_after >= changed_at)
            yield from islice(slots, 1)
            if due_by and schedule.catchup:
                due = takewhile(lambda slot: slot.run_after <= due_by, slots)
                yield from islice(due, MAX_DUE_SLOTS - 1)
        case ManualSlot(date):
            start, end = timetable.infer_manual_data_interval(run_after=_at(date))
            yield RunSlot(date, date, instant(start), instant(end))
        case SlotsBetween():
            if not timetable.periodic:
                raise Invalid(
                    f"The schedule {schedule.summary} does not repeat, so it has no runs between "
                    "two dates. Trigger the DAG with a logical date instead."
                )
            yield from islice(_between(timetable, question), question.limit)


def _bounds(timetable: Any, schedule: ScheduleSpec) -> TimeRestriction:
    earliest = _at(schedule.start_date) if schedule.start_date else None
    latest = _at(schedule.end_date) if schedule.end_date else None
    # Without catch-up this class offers only future events, so a restart would lose one.
    if type(timetable) is EventsTimetable and not schedule.catchup:
        lately = _at(clock.now() - EVENT_GRACE)
        return TimeRestriction(max(earliest or lately, lately), latest, catchup=True)
    return TimeRestriction(earliest, latest, schedule.catchup)


@lru_cache(maxsize=1024)
def _decoded(encoded: bytes) -> Any:
    return decode_timetable(msgspec.json.decode(encoded))


def _between(timetable: Any, question: SlotsBetween) -> Iterator[RunSlot]:
    start, end = question.start, question.end
    bounds = TimeRestriction(_at(start), None, catchup=True)
    for slot in _following(timetable, question.after, bounds):
        if _date_of(slot) > end:
            return
        if _date_of(slot) >= start:
            yield slot


def _following(timetable: Any, last: RunSlot | None, bounds: TimeRestriction) -> Iterator[RunSlot]:
    """Each slot's date is later than the one before, whatever the timetable does."""
    info = last and _info(last)
    steps_in_place = 0
    while info := timetable.next_dagrun_info_v2(last_dagrun_info=info, restriction=bounds):
        start, end = info.data_interval or (None, None)
        run_after = instant(info.run_after)
        assert run_after is not None, "a run needs a run_after"
        slot = RunSlot(run_after, instant(start), instant(start), instant(end))
        if last is None or _date_of(slot) > _date_of(last):
            last, steps_in_place = slot, 0
            yield slot
        elif (steps_in_place := steps_in_place + 1) > MAX_STEPS_IN_PLACE:
            raise Invalid(
                f"The timetable {type(timetable).__name__} does not advance past "
                f"{_date_of(last).isoformat()}. Its next_dagrun_info must return a later run."
            )


def _info(slot: RunSlot) -> DagRunInfo:
    start = slot.data_interval_start or _date_of(slot)
    interval = DataInterval(_at(start), _at(slot.data_interval_end or start))
    return DagRunInfo(run_after=_at(slot.run_after), data_interval=interval)


def _date_of(slot: RunSlot) -> datetime:
    return slot.logical_date or slot.run_after


def _at(moment: datetime) -> pendulum.DateTime:
    return pendulum.instance(moment).in_timezone("UTC")
