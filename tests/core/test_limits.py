import math

import msgspec
import pytest

from tests.support.core import DEFER, Core, at, task
from turbofan.core.reasons import Blocker
from turbofan.core.spec import DagSpec
from turbofan.core.states import RunState, RunType


def running(*runs):
    return [run.state is RunState.RUNNING for run in runs]


@pytest.mark.parametrize("run_type", sorted(set(RunType) - {RunType.BACKFILL}))
def test_max_active_runs_holds_for_every_kind_of_run_and_the_oldest_starts_first(run_type):
    core = Core()
    first = core.run(task("t"), max_active_runs=1)
    young = core.trigger(age_s=1, run_type=run_type)
    old = core.trigger(age_s=9, run_type=run_type)
    assert core.why(young).text == f"max_active_runs is 1, held by {first.run_id}; 2nd in line"
    core.end(at(first, "t"))
    assert running(young, old) == [False, True]


def test_a_cleared_run_queues_like_any_other():
    core = Core()
    cleared = core.run(task("t"), max_active_runs=1)
    core.end_all()
    holder = core.trigger()
    cleared = core.reload(cleared)
    core.engine.clear(cleared, cleared.instances(), "cleared")
    core.settle()
    assert running(cleared, holder) == [False, True]
    core.end(at(holder, "t"))
    assert at(cleared, "t").try_number == 2


def test_a_cancelled_run_keeps_its_place_until_its_process_is_gone():
    core = Core()
    first = core.run(task("t"), max_active_runs=1)
    second = core.trigger()
    attempt = core.start(at(first, "t"))
    core.engine.mark_run(first, RunState.FAILED, "cancelled")
    core.settle()
    assert (first.state, second.state) == ("failed", "queued")
    core.engine.gone(attempt, "killed")
    core.settle()
    assert second.state == "running"


def test_scheduled_runs_have_room_only_while_nothing_is_queued_before_them():
    core = Core()
    core.run(task("t"), max_active_runs=2)
    core.trigger(age_s=-3600)
    assert core.engine.has_room("dag")
    core.add_run()
    assert not core.engine.has_room("dag")


def test_a_changed_limit_applies_to_queued_runs_and_zero_starts_none():
    core = Core()
    runs = [core.run(task("t"), max_active_runs=0), core.trigger(), core.trigger()]
    assert running(*runs) == [False] * 3
    core.serve(task("t"), max_active_runs=2)
    assert running(*runs) == [True, True, False]


def test_one_dags_backlog_hides_no_other_dags_run():
    core = Core()
    core.serve(task("t"), max_active_runs=1)
    for _ in range(500):
        core.trigger(age_s=60)
    assert running(core.run(task("t"), dag_id="other")) == [True]


def test_a_backfill_has_a_limit_of_its_own():
    core = Core()
    ordinary = core.run(task("t"), max_active_runs=1)
    backfill = core.backfill(2)
    runs = [core.trigger(backfill=backfill, run_type=RunType.BACKFILL) for _ in range(3)]
    assert running(ordinary, *runs) == [True, True, True, False]
    assert core.why(runs[2]).kind is Blocker.BACKFILL_LIMIT


def test_a_limit_of_one_with_depends_on_past_and_a_cleared_older_run_is_named_a_deadlock():
    core = Core()
    newer = core.run(task("t", depends_on_past=True), max_active_runs=1)
    older = core.trigger(age_s=60)
    core.engine.set_past(newer, older.run_id, {"t"})
    core.settle()
    for reason in (core.why(older), core.why(at(newer, "t"))):
        assert reason.kind is Blocker.DEADLOCK
        assert f"Raise max_active_runs, or mark {newer.run_id} as failed" in reason.text


@pytest.mark.parametrize(
    "spec",
    [
        DagSpec("dag", max_active_runs=2**63),
        DagSpec("dag", max_consecutive_failed_runs=2**63),
        DagSpec("dag", (task("a", pool_slots=2**63),)),
        DagSpec("dag", (task("a", pool_slots=-1),)),
        DagSpec("dag", (task("a", pool="p" * 257),)),
        DagSpec("dag", (task("a", retry_backoff=math.inf),)),
        DagSpec("dag", (task("a", max_retry_delay_s=math.nan),)),
    ],
)
def test_a_spec_with_a_value_that_the_store_cannot_hold_is_refused_when_it_is_read(spec):
    with pytest.raises(msgspec.ValidationError, match="Expected"):
        msgspec.msgpack.decode(msgspec.msgpack.encode(spec), type=DagSpec)


def test_a_run_waits_for_its_date():
    core = Core()
    core.serve(task("t"))
    run = core.trigger(age_s=-30)
    assert core.why(run).kind is Blocker.NOT_DUE
    core.wait((core.engine.next_tick() - core.now).total_seconds())
    assert core.active() == ["t"]


def test_pausing_holds_queued_runs_and_the_next_tasks_of_running_ones():
    core = Core()
    run = core.run(task("a"), task("b", "a"))
    core.engine.set_paused("dag", True)
    queued = core.trigger()
    core.end(at(run, "a"))
    assert core.why(queued).kind is core.why(at(run, "b")).kind is Blocker.PAUSED
    core.engine.set_paused("dag", False)
    core.settle()
    assert sorted(core.active()) == ["a", "b"]


@pytest.mark.parametrize(
    ("core_options", "dag_options", "task_options", "active", "kind"),
    [
        ({"parallelism": 3}, {}, {}, 3, Blocker.PARALLELISM),
        ({}, {"max_active_tasks": 2}, {}, 4, Blocker.MAX_ACTIVE_TASKS),
        ({}, {}, {"max_active_tis_per_dag": 3}, 3, Blocker.MAX_ACTIVE_TIS_PER_DAG),
        ({}, {}, {"max_active_tis_per_dagrun": 1}, 2, Blocker.MAX_ACTIVE_TIS_PER_DAGRUN),
    ],
)
def test_each_task_limit_holds_and_is_named(core_options, dag_options, task_options, active, kind):
    core = Core(**core_options)
    run = core.run(task("t", length=9, **task_options), **dag_options)
    core.trigger()
    core.end(at(run, "t", 0))
    assert len(core.active()) == active
    assert core.why(at(run, "t", 8)).kind is kind


def test_a_deferred_task_counts_against_its_own_limits_but_not_its_runs():
    core = Core()
    run = core.run(
        task("t", length=2, max_active_tis_per_dag=1, priority=2), task("u"), max_active_tasks=1
    )
    core.end(at(run, "t", 0), DEFER)
    assert core.active() == ["u"]


def test_a_task_on_a_queue_with_no_worker_holds_and_reserves_no_slots():
    core = Core(db=2)
    core.engine.set_workers(has_server=True, owners=[], queues=["default"], every_queue=False)
    run = core.run(
        task("gpu", pool="db", pool_slots=2, priority=9, queue="gpu"), task("cpu", pool="db")
    )
    assert core.active() == ["cpu"]
    assert core.why(at(run, "gpu")).text == "no worker takes tasks from queue 'gpu'"
