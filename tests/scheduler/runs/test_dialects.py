"""What the scheduler does differently for a DAG of dialect 2."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.support.core import START, task
from tests.support.stepped import SteppedScheduler
from turbofan.core.outcomes import Failed
from turbofan.core.spec import AlarmSpec, RunSlot, ScheduleSpec
from turbofan.core.states import RunType
from turbofan.errors import Invalid
from turbofan.procs.identity import ProcessId
from turbofan.protocol.commands import (
    ClearTasks,
    CreateBackfill,
    ImportDag,
    PastRun,
    Selection,
    SetPaused,
    TriggerRun,
)
from turbofan.protocol.work import Hello, WorkerInfo
from turbofan.store.queries.runs import RUNS
from turbofan.store.tables.runs import sla_misses

TODAY = RunSlot(*[START - timedelta(hours=3)] * 4)
DAYS = [START - timedelta(days=3 - day) for day in range(3)]
FIRST, SECOND = (RunSlot(end, start, start, end) for start, end in pairwise(DAYS))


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


def past(run_type, slot):
    """With the id that both the end of the first day and the start of the second give."""
    return PastRun(f"{run_type}__{DAYS[1].isoformat()}", run_type, "success", slot)


def dates(site):
    return sorted(run.logical_date for run in site.fetch(RUNS))


@pytest.mark.parametrize(("dialect", "named_after"), [(2, DAYS[0]), (3, DAYS[1])])
def test_a_run_has_the_id_that_its_dialects_airflow_gives(site, dialect, named_after):
    site.slots = (FIRST,)
    site.serve(task("a"), dialect=dialect, schedule=ScheduleSpec(is_timed=True))
    site.finish_all()
    assert [run.run_id for run in site.fetch(RUNS)] == [f"scheduled__{named_after.isoformat()}"]


def test_a_scheduled_run_is_made_though_the_one_before_has_its_id(site):
    site.slots = (FIRST, SECOND)
    site.call(ImportDag("dag", False, (past(RunType.SCHEDULED, FIRST),), FIRST))
    site.serve(task("a"), dialect=2, schedule=ScheduleSpec(is_timed=True, catchup=True))
    site.finish_all()
    assert dates(site) == DAYS[:2]


@pytest.mark.parametrize("dialect", [2, 3])
def test_a_backfill_runs_the_day_before_one_that_airflow_2_backfilled(site, dialect):
    site.slots = (FIRST, SECOND)
    site.call(ImportDag("dag", False, (past(RunType.BACKFILL, SECOND),), SECOND))
    site.serve(task("a"), dialect=dialect, schedule=ScheduleSpec(is_timed=True))
    site.call(CreateBackfill("dag", DAYS[0], DAYS[1]))
    site.finish_all()
    assert dates(site) == DAYS[:2]


def test_a_run_whose_id_another_day_has_is_imported_once(site):
    site.call(ImportDag("dag", True, (past(RunType.SCHEDULED, FIRST),)))
    again = ImportDag("dag", True, (past(RunType.SCHEDULED, SECOND),))
    assert [site.call(again), site.call(again)] == [1, 0]
    assert dates(site) == DAYS[:2]


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_run_that_has_failed_misses_its_sla_when_that_is_due(site, is_mended):
    def misses_after(seconds):
        site.now += timedelta(seconds=seconds)
        site.step()
        with site.database.read() as connection:
            return [(row.due, row.cause) for row in connection.execute(sla_misses.select())]

    site.serve(task("a"), task("b", "a"), alarms=(AlarmSpec("late", "queued_at", 60, ("b",)),))
    site.call(TriggerRun("dag", "r"))
    site.finish_all(Failed())
    if is_mended:
        site.call(ClearTasks(Selection("dag", ("r",))))
        site.finish_all()
    site.restart()
    site.settle()
    assert misses_after(59) == []
    (run,) = site.fetch(RUNS)
    missed = [] if is_mended else [(run.queued_at + timedelta(seconds=60), "not done in time: b")]
    assert misses_after(1) == missed
    assert len(site.scheduler.state.callbacks.pending) == len(missed)
    assert not site.scheduler.state.engine.world.runs and not site.scheduler.state.alarms.next
