from datetime import timedelta

import pytest

from tests.support.core import START, task
from tests.support.stepped import SteppedScheduler
from turbofan.core.outcomes import Failed
from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.errors import Conflict, NotFound
from turbofan.protocol import work
from turbofan.protocol.commands import (
    ClearTasks,
    ControlBackfill,
    CreateBackfill,
    DeleteDag,
    ImportDag,
    Selection,
    SetPaused,
    TriggerRun,
    Why,
)
from turbofan.scheduler.runs import backfill_listing, backfills
from turbofan.store.queries.runs import BACKFILLS, RUNS, backfill_run_counts, get_backfill

DAYS = tuple(RunSlot(*[START - timedelta(days=30 - day)] * 4) for day in range(30))
RUN_IDS = [f"backfill__{day.run_after.isoformat()}" for day in DAYS]


@pytest.fixture
def site(database, monkeypatch):
    """With a timed DAG whose own schedule is over."""
    site = SteppedScheduler(database, monkeypatch)
    site.slots = DAYS
    site.call(ImportDag("dag", False, last_scheduled=DAYS[-1]))
    serve(site, task("a"))
    return site


def serve(site, *tasks):
    site.serve(*tasks, schedule=ScheduleSpec(is_timed=True))


def backfill(site, days=3, **options):
    return site.call(CreateBackfill("dag", DAYS[0].run_after, DAYS[days - 1].run_after, **options))


def record(site, backfill_id):
    with site.database.read() as connection:
        found = get_backfill(connection, backfill_id)
        counts = backfill_run_counts(connection, found)
    return found.state, {name: count for name, count in counts.items() if count}


def test_a_cancel_leaves_the_runs_whose_turn_had_not_come_as_they_were(site):
    backfill(site, 30)
    site.finish_all()
    before = site.fetch(RUNS.order_by("run_after"))
    backfill(site, 30, reprocess_behavior="completed", max_active_runs=1)
    site.call(ControlBackfill(2, "cancel"))
    assert [key.run_id for key in site.finish_all()] == RUN_IDS[:1]
    assert site.fetch(RUNS.order_by("run_after"))[1:] == before[1:]
    assert record(site, 2) == ("cancelled", {"success": 1, "not_started": 29})
    with pytest.raises(Conflict, match="has ended"):
        site.call(ControlBackfill(2, "unpause"))


def test_a_backfill_keeps_its_runs_and_their_results_after_a_later_one(site):
    backfill(site)
    site.finish_all(Failed())
    backfill(site, 2, reprocess_behavior="failed")
    site.finish_all()
    assert record(site, 1) == ("completed", {"failed": 3})
    assert record(site, 2) == ("completed", {"success": 2})
    assert [len(site.fetch(RUNS.where(backfill_id=id))) for id in (1, 2)] == [3, 2]


@pytest.mark.parametrize("backwards", [False, True])
def test_a_range_of_many_pages_runs_once_and_in_order_across_restarts(site, monkeypatch, backwards):
    monkeypatch.setattr(backfill_listing, "PAGE_SLOTS", 3)
    monkeypatch.setattr(backfills, "LISTED_AHEAD", 4)
    plan = backfill(site, 11, max_active_runs=1, run_backwards=backwards)
    assert (len(plan.slots), plan.goes_on_after) == (3, DAYS[2])
    site.settle()
    assert site.fetch(BACKFILLS)[0].has_unlisted_runs is not backwards
    ran = []
    for _ in range(11):
        assert len(site.fetch(RUNS.where(state=["queued", "running"]))) == 1
        site.restart()
        site.attempts.clear()
        ran += [key.run_id for key in site.finish_attempts()]
    assert ran == sorted(RUN_IDS[:11], reverse=backwards)
    assert record(site, 1) == ("completed", {"success": 11})


def test_a_run_that_someone_else_made_or_mended_before_its_turn_is_not_repeated(site):
    backfill(site, 1)
    site.finish_all(Failed())
    site.call(SetPaused(("dag",), True))
    assert backfill(site, reprocess_behavior="failed").slots == DAYS[:3]
    site.call(ControlBackfill(2, "pause"))
    site.call(SetPaused(("dag",), False))
    site.call(ClearTasks(Selection("dag", (RUN_IDS[0],))))
    site.finish_all()
    site.call(TriggerRun("dag", "by_hand", DAYS[1].logical_date))
    site.finish_all(Failed())
    assert [waiter.reason.kind for waiter in site.call(Why("dag"))] == ["backfill_paused"]
    site.call(ControlBackfill(2, "unpause"))
    assert [key.run_id for key in site.finish_all()] == [RUN_IDS[2]]
    assert record(site, 2) == ("completed", {"success": 1, "skipped": 2})


@pytest.mark.parametrize(
    ("tasks", "runs"),
    [
        ([task("a", is_empty=True)], backfills.RUNS_A_COMMIT),
        ([task("a", length=1000, pool="missing")], 1),
    ],
)
def test_one_commit_makes_few_runs_however_much_room_there_is(site, tasks, runs):
    serve(site, *tasks)
    backfill(site, 30, max_active_runs=1000)
    assert len(site.fetch(RUNS)) == runs
    assert site.scheduler.idle_s() == 0


def test_a_timetable_that_fails_on_a_later_page_is_named_and_asked_again(site, monkeypatch):
    monkeypatch.setattr(backfill_listing, "PAGE_SLOTS", 2)
    site.call(SetPaused(("dag",), True))
    site.post(CreateBackfill("dag", DAYS[0].run_after, DAYS[2].run_after))
    site.step()
    site.answers_questions = False
    site.settle()
    site.call(work.Planned(site.questions[-1].plan, error="it broke"))
    assert "it broke" in site.call(Why("dag"))[-1].reason.text
    site.answers_questions = True
    site.now += backfills.RETRY
    site.settle()
    assert record(site, 1) == ("running", {"not_started": 3})


def test_depends_on_past_lets_the_first_run_start_and_holds_the_next(site):
    serve(site, task("a", depends_on_past=True))
    backfill(site)
    assert [[key.run_id for key in site.finish_attempts()] for _ in range(3)] == [
        [run_id] for run_id in RUN_IDS[:3]
    ]


def test_a_deleted_dag_takes_its_backfill_with_it(site, monkeypatch):
    monkeypatch.setattr("turbofan.scheduler.admin.catalog.discard_logs", lambda folders: None)
    site.call(SetPaused(("dag",), True))
    backfill(site)
    site.slots = ()
    site.call(DeleteDag("dag"))
    assert site.finish_all() == []
    with pytest.raises(NotFound):
        site.call(ControlBackfill(1, "cancel"))
