"""What the scheduler does differently for a DAG of dialect 2."""

from datetime import timedelta

import pytest

from tests.support.core import START, task
from tests.support.stepped import SteppedScheduler
from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.errors import Invalid
from turbofan.procs.identity import ProcessId
from turbofan.protocol.commands import SetPaused, TriggerRun
from turbofan.protocol.work import Hello, WorkerInfo
from turbofan.store.queries.runs import RUNS

TODAY = RunSlot(*[START - timedelta(hours=3)] * 4)


@pytest.fixture
def site(database, monkeypatch):
    return SteppedScheduler(database, monkeypatch)


def serve(site, dialect, catchup):
    schedule = ScheduleSpec({"cron": "daily"}, is_timed=True, catchup=catchup)
    site.serve(task("a"), schedule=schedule, dialect=dialect, is_paused_upon_creation=True)
    site.settle()


def is_catching_up(site):
    return site.questions[-1].schedule.catchup


def test_a_served_dag_that_changes_dialect_catches_up_only_after_its_next_run(site):
    site.slots = (TODAY,)
    serve(site, 3, catchup=False)
    serve(site, 2, catchup=True)
    assert not is_catching_up(site)
    site.restart()
    serve(site, 2, catchup=True)
    assert not is_catching_up(site)
    site.call(SetPaused(("dag",), False))
    site.finish_all()
    assert len(site.fetch(RUNS)) == 1 and is_catching_up(site)


@pytest.mark.parametrize("before", [None, (3, True), (2, False)])
def test_a_catch_up_that_no_change_of_dialect_caused_takes_place(site, before):
    if before:
        serve(site, *before)
    serve(site, 2, catchup=True)
    assert is_catching_up(site)


def test_runs_that_are_triggered_in_one_moment_each_get_a_logical_date(site):
    site.slots = (TODAY,)
    site.serve(task("a"), dialect=2, schedule=ScheduleSpec(has_intervals=True))
    for _ in range(3):
        site.post(TriggerRun("dag"))
    site.settle()
    runs = site.fetch(RUNS)
    assert len({run.logical_date for run in runs if run.logical_date >= START}) == 3
    assert {run.data_interval_end for run in runs} == {TODAY.data_interval_end}


def test_a_remote_worker_with_another_default_dialect_is_refused(site):
    with pytest.raises(Invalid, match="TURBOFAN_DIALECT is 3, and this worker's is 2"):
        site.call(Hello(WorkerInfo("far", "remote", ProcessId.of(), dialect=2)))
