"""From when a changed timetable applies. What follows from that is in `test_timetables.py`."""

from datetime import timedelta

import pytest

from tests.support.core import START, task
from tests.support.stepped import SteppedScheduler
from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.protocol.commands import SetPaused, TriggerRun

YESTERDAY, TODAY = (RunSlot(*[START - timedelta(hours=hours)] * 4) for hours in (27, 3))


@pytest.fixture
def site(database, monkeypatch):
    return SteppedScheduler(database, monkeypatch)


def changed_at(site, cron, **options):
    """Serve the DAG with a timetable, and return the time of change that the planner is told."""
    site.serve(task("a"), schedule=ScheduleSpec({"cron": cron}, is_timed=True), **options)
    site.finish_all()
    return site.questions[-1].question.changed_at


def test_the_time_of_a_change_outlasts_other_edits_and_a_restart(site):
    site.slots = (TODAY,)
    assert changed_at(site, "old") is None
    before = site.now
    when = changed_at(site, "new")
    assert before < when < site.now
    site.restart()
    assert changed_at(site, "new", description="edited") == when


def test_a_run_that_the_old_timetable_had_due_is_not_lost_by_a_change(site):
    site.slots = (YESTERDAY,)
    changed_at(site, "old")
    site.call(SetPaused(("dag",), True))
    site.slots = (YESTERDAY, TODAY)
    site.restart()
    site.settle()
    assert changed_at(site, "new") == TODAY.run_after


@pytest.mark.parametrize("has_run", [False, True])
def test_a_first_schedule_is_a_change_only_for_a_dag_that_has_run(site, has_run):
    site.serve(task("a"))
    if has_run:
        site.call(TriggerRun("dag"))
    assert (changed_at(site, "new") is not None) == has_run
