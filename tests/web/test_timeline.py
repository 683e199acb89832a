"""Where a run's time went, on a clock that the tests move."""

from datetime import timedelta

import pytest

from tests.support.core import DEFER, ERROR, task
from turbofan.core.outcomes import AwaitsInput, Rescheduled
from turbofan.operations import timeline
from turbofan.operations.rollup import RunRollup
from turbofan.protocol.commands import ClearTasks, PoolSettings, PutPools, Selection, TriggerRun
from turbofan.store.queries.runs import RUNS


def read(site):
    (run,) = site.fetch(RUNS.where(run_id="r"))
    tasks = site.backend.of_run("dag", "r").tasks
    with site.database.read() as connection:
        return timeline.of_run(connection, run, RunRollup.read(site.backend, run.id), tasks)


def parts(site):
    rounded = {(phase, awaited): round(s) for phase, awaited, s in read(site).critical_parts}
    return {part: seconds for part, seconds in rounded.items() if seconds}


@pytest.mark.parametrize("instances_read", [2000, 1], ids=["narrow", "wide"])
def test_clearing_one_index_adds_only_its_own_time(stepped, monkeypatch, instances_read):
    monkeypatch.setattr(timeline, "MAPPED_INSTANCES_READ", instances_read)
    stepped.serve(task("first"), task("each", "first", length=3))
    stepped.call(TriggerRun("dag", "r"))
    stepped.work(10)
    stepped.work(20)
    stepped.wait(1800)
    stepped.call(ClearTasks(Selection("dag", ("r",), (("each", 1),))))
    stepped.work(5)

    running = {name: round(read(stepped).seconds_in(name, "running")) for name in ("first", "each")}
    assert running == {"first": 10, "each": 25}
    assert list(read(stepped).critical_path) == ["each"]
    assert "was not yet cleared: 30 min." in stepped.text("/dags/dag/runs/r/timeline")


def test_the_critical_path_says_what_each_second_went_to(stepped):
    stepped.call(PutPools((PoolSettings("db", 0),)))
    stepped.serve(
        task("quick"),
        task("slow", pool="db", retries=1, retry_delay_s=60),
        task("sensor", "quick", "slow"),
    )
    stepped.call(TriggerRun("dag", "r"))
    stepped.work(30)
    stepped.call(PutPools((PoolSettings("db", 1),)))
    stepped.wait(2)
    stepped.work(7, ERROR)
    stepped.wait(60)
    stepped.work(8)
    stepped.work(1, Rescheduled(stepped.now + timedelta(seconds=301)))
    stepped.restart()
    stepped.wait(300)
    stepped.work(4, DEFER)
    stepped.wait(100)

    assert list(read(stepped).critical_path) == ["slow", "sensor"]
    assert parts(stepped) == {
        ("waiting", "pool db"): 30,
        ("waiting", "a retry"): 60,
        ("start-up", ""): 2,
        ("running", ""): 20,
        ("deferred", "the next poke"): 300,
        ("deferred", "a trigger"): 100,
    }
    page = stepped.text("/dags/dag/runs/r/timeline?critical=on")
    assert "Waiting for pool db 30 s" in page and "quick" not in page


def test_a_limit_that_held_a_task_back_is_named(stepped):
    stepped.serve(task("a"), task("b"), max_active_tasks=1)
    stepped.call(TriggerRun("dag", "r"))
    stepped.work(9)
    stepped.work(3)
    assert parts(stepped) == {("waiting", "room under max_active_tasks"): 9, ("running", ""): 3}


def test_waiting_for_an_answer_is_not_running(stepped):
    stepped.serve(task("ask"))
    stepped.call(TriggerRun("dag", "r"))
    stepped.work(2, AwaitsInput("resume"))
    stepped.wait(600)
    assert parts(stepped) == {("deferred", "an answer"): 600, ("running", ""): 2}
