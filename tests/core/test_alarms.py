import pytest

from tests.support.core import Core, at, task
from turbofan.core.effects import Notify
from turbofan.core.spec import AlarmSpec
from turbofan.core.states import RunState, RunType


def rung(core):
    return [(each.state, each.cause) for each in core.commands if isinstance(each, Notify)]


def alarm(*task_ids, **options):
    return {"alarms": (AlarmSpec("late", "queued_at", 60, task_ids, **options),)}


def test_an_alarm_rings_once_on_time_and_the_run_goes_on():
    core = Core()
    run = core.run(task("a"), task("b"), **alarm("a", "b"))
    core.end(at(run, "a"))
    core.wait(59)
    assert rung(core) == []
    core.wait(1)
    assert rung(core) == [("late", "not done in time: b")]
    core.restart()
    core.wait(100)
    assert len(rung(core)) == 1 and core.world.runs[run.id].state is RunState.RUNNING


def test_an_alarm_rings_for_a_queued_run_across_a_restart():
    core = Core()
    core.run(task("a"), max_active_runs=1, **alarm())
    core.wait(30)
    queued = core.trigger()
    core.restart()
    core.wait(60)
    runs = [each.run for each in core.commands if isinstance(each, Notify)]
    assert len(runs) == 2 and core.world.runs[queued.id].state is RunState.QUEUED


@pytest.mark.parametrize("options", [alarm("a"), alarm("b", run_types=(RunType.SCHEDULED,))])
def test_an_alarm_is_silent_for_tasks_that_are_done_and_for_other_kinds_of_run(options):
    core = Core()
    run = core.run(task("a"), task("b"), **options)
    core.end(at(run, "a"))
    core.wait(61)
    assert rung(core) == []
