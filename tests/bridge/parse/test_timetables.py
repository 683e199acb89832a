from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from turbofan.core.spec import RunSlot
from turbofan.protocol.work import ManualSlot, NextSlot, Plan, SlotsBetween

CLOCK = """
    from airflow.timetables import interval, simple, trigger
    from turbofan.bridge.helpers.timetables import answer
    from turbofan.protocol.work import NextSlot, Plan

    def set_clock(now):
        interval.utcnow = trigger.utcnow = simple.timezone.utcnow = lambda: now
"""

# A scheduler that looks every ten minutes, and asks afresh each time.
LIVE = f"""{CLOCK}
    result, last = [], None
    for now in looks:
        set_clock(now)
        planned = answer(Plan(0, schedule, NextSlot(last)))
        assert not planned.error, (now, planned.error)
        if planned.slots[0].run_after <= now:
            result.append(last := planned.slots[0])
"""


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def schedule_of(parser, arguments):
    return parser.dag(f"\nfrom airflow.sdk import *\nd = DAG('d', {arguments})").schedule


def ask(parser, schedule, question, now=None):
    code = f"{CLOCK}\n    now and set_clock(now)\n    result = answer(order)"
    return parser.forks.evaluate(code, order=Plan(0, schedule, question), now=now)


@pytest.mark.parametrize("argument", ["schedule", "schedule_interval"])
@pytest.mark.parametrize(
    ("cron", "zone", "day", "expected"),
    [
        ("0 7-21 * * *", "Europe/Paris", (2023, 10, 29), [f"{h:02}:00" for h in range(7, 22)]),
        (
            "20 */4 * * *",
            "America/Los_Angeles",
            (2023, 3, 12),
            [f"{h:02}:20" for h in range(0, 24, 4)],
        ),
        ("30 2 * * *", "Europe/Paris", (2023, 10, 29), ["02:30"]),
        ("30 2 * * *", "America/Los_Angeles", (2023, 3, 12), ["03:30"]),
        ("0 1-4 * * *", "Europe/Paris", (2023, 10, 29), ["01:00", "02:00", "03:00", "04:00"]),
        ("0 1-4 * * *", "America/Los_Angeles", (2023, 3, 12), ["01:00", "03:00", "04:00"]),
        (
            "0 * * * *",
            "Europe/Paris",
            (2023, 10, 29),
            sorted(f"{h:02}:00" for h in [*range(24), 2]),
        ),
    ],
)
def test_a_clock_change_doubles_and_loses_no_run(parser, argument, cron, zone, day, expected):
    midnight = datetime(*day, tzinfo=ZoneInfo(zone))
    start = f"pendulum.datetime(2023, 1, 1, tz={zone!r})"
    schedule = schedule_of(parser, f"{argument}={cron!r}, start_date={start}")
    first = midnight.astimezone(UTC) - timedelta(hours=30)
    looks = [first + timedelta(minutes=10 * step, seconds=1) for step in range(6 * 28, 6 * 58)]
    live = parser.forks.evaluate(LIVE, schedule=schedule, looks=looks)
    filled = ask(parser, schedule, SlotsBetween(first, looks[-1], 100)).slots
    for slots in (live, filled):
        times = [slot.run_after.astimezone(midnight.tzinfo) for slot in slots]
        assert [f"{time:%H:%M}" for time in times if time.date() == midnight.date()] == expected
        if argument == "schedule_interval":
            ends = [slot.data_interval_end for slot in slots[:-1]]
            assert [slot.data_interval_start for slot in slots[1:]] == ends


@pytest.mark.parametrize(
    ("arguments", "logical_date", "run_after"),
    [
        ("schedule='@daily', catchup=True", utc(2024, 1, 1), utc(2024, 1, 1)),
        ("schedule='@daily'", utc(2024, 3, 5), utc(2024, 3, 5)),
        ("schedule_interval='@daily', catchup=True", utc(2024, 1, 1), utc(2024, 1, 2)),
        ("schedule_interval='@daily'", utc(2024, 3, 4), utc(2024, 3, 5)),
        ("schedule_interval=timedelta(hours=6)", utc(2024, 3, 5), utc(2024, 3, 5, 6)),
        ("schedule='@once'", utc(2024, 1, 1), utc(2024, 1, 1)),
        ("schedule='@continuous', max_active_runs=1", utc(2024, 1, 1), utc(2024, 3, 5, 9)),
    ],
)
def test_the_first_run_depends_on_the_time_of_asking(parser, arguments, logical_date, run_after):
    schedule = schedule_of(parser, f"{arguments}, start_date=datetime(2024, 1, 1)")
    (slot,) = ask(parser, schedule, NextSlot(None), now=utc(2024, 3, 5, 9)).slots
    assert (slot.logical_date, slot.run_after) == (logical_date, run_after)


@pytest.mark.parametrize("rest", ["'@once'", "'@daily', end_date=datetime(2024, 1, 1, 12)"])
def test_a_schedule_ends(parser, rest):
    schedule = schedule_of(
        parser, f"catchup=True, start_date=datetime(2024, 1, 1), schedule={rest}"
    )
    (first,) = ask(parser, schedule, NextSlot(None)).slots
    after = ask(parser, schedule, NextSlot(first))
    assert (after.slots, after.error) == ((), None)


def test_the_31st_of_february_is_a_dag_that_is_only_triggered(parser):
    schedule = schedule_of(parser, "schedule_interval='0 0 31 2 *'")
    assert not schedule.is_timed and not schedule.has_intervals


@pytest.mark.parametrize("form", ["{}", "AssetOrTimeSchedule(timetable={}, assets=[Asset('a')])"])
def test_events_come_in_order_and_one_that_has_just_passed_is_not_lost(parser, form):
    now = datetime.now(UTC)
    dates = [now + timedelta(days=9), now, now - timedelta(days=1), now + timedelta(days=2)]
    events = f"EventsTimetable([pendulum.parse(d) for d in {[d.isoformat() for d in dates]}])"
    schedule = schedule_of(parser, f"schedule={form.format(events)}")
    (first,) = ask(parser, schedule, NextSlot(None)).slots
    (second,) = ask(parser, schedule, NextSlot(first)).slots
    assert (first.run_after, second.run_after) == (now, dates[3])


def test_a_continuous_schedule_never_repeats_a_logical_date(parser):
    schedule = schedule_of(parser, "schedule='@continuous', max_active_runs=1")
    (first,) = ask(parser, schedule, NextSlot(None), now=utc(2024, 1, 1)).slots
    (second,) = ask(parser, schedule, NextSlot(first), now=utc(2024, 1, 2)).slots
    assert first.logical_date < second.logical_date <= second.run_after == utc(2024, 1, 2)


@pytest.mark.parametrize(
    ("schedule", "is_continuous"),
    [
        ("'@continuous'", True),
        ("AssetOrTimeSchedule(timetable={}, assets=Asset('a'))", True),
        ("EventsTimetable([datetime.now(timezone.utc)], description='@continuous')", False),
    ],
)
def test_a_schedule_is_continuous_by_its_class_and_not_its_words(parser, schedule, is_continuous):
    schedule = schedule.format("DAG('x', schedule='@continuous', max_active_runs=1).timetable")
    spec = schedule_of(parser, f"schedule={schedule}, max_active_runs=1")
    assert spec.is_continuous == is_continuous


def test_a_manual_run_gets_the_last_whole_interval(parser):
    schedule = schedule_of(parser, "schedule_interval='@daily'")
    date = utc(2024, 3, 5, 9)
    assert schedule.has_intervals
    assert ask(parser, schedule, ManualSlot(date)).slots == (
        RunSlot(date, date, utc(2024, 3, 4), utc(2024, 3, 5)),
    )


def test_a_range_is_of_logical_dates_with_both_ends_and_a_limit(parser):
    lagging = "CronTriggerTimetable('@daily', timezone='UTC', interval=timedelta(days=2))"
    schedule = schedule_of(parser, f"schedule={lagging}")
    for limit, days in (9, [3, 4, 5]), (2, [3, 4]):
        slots = ask(parser, schedule, SlotsBetween(utc(2024, 1, 3), utc(2024, 1, 5), limit)).slots
        assert [slot.logical_date.day for slot in slots] == days


def test_a_schedule_that_does_not_repeat_has_no_range(parser):
    question = SlotsBetween(utc(2024, 1, 3), utc(2024, 1, 5), 9)
    assert "does not repeat" in ask(parser, schedule_of(parser, "schedule='@once'"), question).error


@pytest.mark.parametrize("argument", ["schedule", "schedule_interval"])
@pytest.mark.parametrize(
    ("hour", "catchup", "due"), [(15, False, (11, 15)), (18, False, (10, 18)), (15, True, (10, 15))]
)
def test_without_catchup_a_daily_job_that_is_moved_applies_from_the_change(
    parser, argument, hour, catchup, due
):
    """It ran at 14:00, and is moved at 17:00."""
    ran, now = utc(2024, 3, 10, 14), utc(2024, 3, 10, 17)
    start = ran if argument == "schedule" else ran - timedelta(days=1)
    arguments = f"{argument}='0 {hour} * * *', start_date=datetime(2024, 1, 1), catchup={catchup}"
    question = NextSlot(RunSlot(ran, start, start, ran), changed_at=now)
    (slot,) = ask(parser, schedule_of(parser, arguments), question, now).slots
    assert slot.run_after == utc(2024, 3, *due)


def test_a_dag_that_is_changed_to_once_gets_its_run(parser):
    schedule = schedule_of(parser, "schedule='@once', start_date=datetime(2024, 1, 1)")
    (slot,) = ask(parser, schedule, NextSlot(None, changed_at=utc(2024, 3, 1))).slots
    assert slot.run_after == utc(2024, 1, 1)


@pytest.mark.parametrize(
    "argument", ["schedule='0 */7 * * *'", "schedule_interval=timedelta(hours=7)"]
)
def test_a_range_that_is_asked_for_in_pages_has_the_same_runs(parser, argument):
    schedule = schedule_of(parser, f"{argument}, start_date=datetime(2024, 1, 1)")
    span = utc(2024, 1, 1, 1), utc(2024, 1, 3)
    whole = ask(parser, schedule, SlotsBetween(*span, 100)).slots
    assert len(whole) > 3
    assert ask(parser, schedule, SlotsBetween(*span, 100, after=whole[2])).slots == whole[3:]
