from datetime import timedelta

import pytest

from tests.support.core import START, task
from tests.support.stepped import SteppedScheduler
from turbofan.core.outcomes import Failed
from turbofan.core.spec import DeadlineSpec
from turbofan.protocol.commands import MarkRun, TriggerRun
from turbofan.store.queries.runs import RUNS
from turbofan.store.runs import callbacks
from turbofan.store.runs.deadlines import DEADLINES


@pytest.fixture
def stepped(database, monkeypatch):
    return SteppedScheduler(database, monkeypatch)


def serve(stepped, reference="queued_at", interval_s=60, max_active_runs=16, **fields):
    alert = DeadlineSpec(reference, "Reference", interval_s, **fields)
    tasks = task("a"), task("b", "a")
    stepped.serve(*tasks, deadlines=(alert,), max_active_runs=max_active_runs)


def fired_after(stepped, seconds):
    """The run and the reasons of each callback so far."""
    stepped.now += timedelta(seconds=seconds)
    stepped.settle()
    with stepped.database.read() as connection:
        orders = [body[0] for _, body in callbacks.read_all(connection)]
    return sorted((order["key"]["run_id"], order["cause"]) for order in orders)


def test_a_deadline_fires_once_and_on_time_across_restarts_and_says_why(stepped):
    serve(stepped, max_active_runs=1)
    for run_id in ("first", "second"):
        stepped.call(TriggerRun("dag", run_id))
    stepped.restart()
    assert fired_after(stepped, 59) == []
    assert stepped.scheduler.state.deadlines.next - stepped.now < timedelta(seconds=1)
    (_, first), (_, second) = fired_after(stepped, 1)
    assert "b: waits for 'a'" in first and "max_active_runs is 1, held by first" in second
    stepped.restart()
    assert len(fired_after(stepped, 600)) == 2
    assert [run.state for run in stepped.fetch(RUNS)] == ["running", "queued"]


def test_a_deadline_that_passed_with_no_scheduler_fires_when_one_is_back(stepped):
    serve(stepped)
    stepped.call(TriggerRun("dag", "run"))
    stepped.now += timedelta(hours=1)
    stepped.restart()
    assert len(fired_after(stepped, 0)) == 1


def test_a_run_that_succeeds_in_time_has_no_deadline_left(stepped):
    serve(stepped)
    stepped.call(TriggerRun("dag", "run"))
    stepped.finish_all()
    assert stepped.fetch(DEADLINES) == fired_after(stepped, 61) == []


def test_a_run_that_has_failed_misses_its_deadline(stepped):
    serve(stepped)
    stepped.call(TriggerRun("dag", "run"))
    stepped.finish_all(Failed())
    assert fired_after(stepped, 30) == []
    ((_, why),) = fired_after(stepped, 30)
    assert why.startswith("the run failed (task_failure) at ")


def test_a_run_that_is_queued_again_gets_its_whole_interval_again(stepped):
    serve(stepped)
    stepped.call(TriggerRun("dag", "run"))
    stepped.call(MarkRun("dag", "run", "failed"))
    fired_after(stepped, 50)
    stepped.call(MarkRun("dag", "run", "queued"))
    (deadline,), (run,) = stepped.fetch(DEADLINES), stepped.fetch(RUNS)
    assert deadline.deadline_time == run.queued_at + timedelta(seconds=60)
    assert run.queued_at > START + timedelta(seconds=50)


@pytest.mark.parametrize(
    ("options", "date", "expected_s"),
    [
        ({"reference": "logical_date", "interval_s": 90}, START, [90]),
        ({"reference": "logical_date"}, None, []),
        (
            {"reference": "fixed", "fixed_at": START + timedelta(days=1), "interval_s": -400},
            None,
            [86_000],
        ),
    ],
)
def test_a_deadline_counts_from_its_reference(stepped, options, date, expected_s):
    serve(stepped, **options)
    stepped.call(TriggerRun("dag", logical_date=date))
    times = [deadline.deadline_time for deadline in stepped.fetch(DEADLINES)]
    assert [(time - START).total_seconds() for time in times] == expected_s


def test_an_average_is_of_the_last_successful_runs_once_there_are_enough(stepped):
    serve(stepped, "average_runtime", 1000, max_runs=2, min_runs=2)
    for number, (took_s, outcome) in enumerate(
        [(500, None), (9, Failed()), (100, None), (300, None)]
    ):
        stepped.call(TriggerRun("dag"))
        assert len(stepped.fetch(DEADLINES)) == (number == 3)
        fired_after(stepped, took_s)
        stepped.finish_all(outcome)
    stepped.call(TriggerRun("dag"))
    (deadline,) = stepped.fetch(DEADLINES)
    assert round((deadline.deadline_time - stepped.now).total_seconds()) == 1200
