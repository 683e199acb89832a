from collections import Counter
from datetime import timedelta

import pytest

from tests.support.core import DEFER, Core, at, task
from turbofan.core import timers
from turbofan.core.model import Line
from turbofan.core.outcomes import Fired, Rescheduled
from turbofan.core.reasons import Blocker


def chain(length, weight=1, **options):
    """With the sums that the default weight rule gives."""
    return [
        task(
            f"hop{n}",
            *[f"hop{n - 1}"][:n],
            priority=weight * (length - n),
            own_priority=weight,
            **options,
        )
        for n in range(length)
    ]


def held(core):
    return Counter(instance.run.dag_id for instance in core.world.attempts.values())


def end_oldest(core, count=1):
    for _ in range(count):
        core.end(next(iter(core.world.attempts.values())))


def crowd(core, shape="map", size=100, dag_id="crowd", **options):
    if shape == "runs":
        core.serve(task("wait", **options), dag_id=dag_id, max_active_runs=size)
        for _ in range(size):
            core.trigger(dag_id)
    elif shape == "tasks":
        core.run(*(task(f"wait{n}", **options) for n in range(size)), dag_id=dag_id)
    else:
        core.run(task("wait", length=size, **options), dag_id=dag_id)
    while core.world.growing:
        core.wait(0)


@pytest.mark.parametrize("shape", ["map", "tasks", "runs"])
@pytest.mark.parametrize(("parallelism", "default_pool"), [(4, 128), (32, 4), (0, 4), (4, 4)])
def test_a_chain_gets_the_next_slot_of_a_crowd_and_keeps_it(shape, parallelism, default_pool):
    core = Core(parallelism, default_pool=default_pool)
    crowd(core, shape, priority=50, own_priority=1)
    run = core.run(*chain(3))
    end_oldest(core)
    for n in range(3):
        core.end(at(run, f"hop{n}"))
    assert (run.state, held(core)) == ("success", {"crowd": 4})


def test_dags_come_to_hold_equal_parts_and_what_one_cannot_use_goes_to_the_others():
    core = Core(parallelism=9)
    crowd(core, dag_id="first")
    crowd(core, dag_id="second")
    crowd(core, dag_id="modest", max_active_tis_per_dag=1)
    end_oldest(core, 20)
    assert held(core) == {"first": 4, "second": 4, "modest": 1}


def test_a_dag_gains_no_more_of_parallelism_by_using_more_pools():
    core = Core(parallelism=6, a=9, b=9, c=9)
    core.run(*(task(pool, pool=pool, length=50) for pool in "abc"), dag_id="spread")
    crowd(core)
    end_oldest(core, 12)
    assert held(core) == {"spread": 3, "crowd": 3}


def test_with_one_slot_dags_take_turns_however_deep_they_are():
    core = Core(parallelism=1)
    crowd(core, size=3)
    core.run(*chain(3))
    core.end_all()
    assert core.launches() == ["wait[0]", "hop0", "wait[1]", "hop1", "wait[2]", "hop2"]


@pytest.mark.parametrize(("weight", "position"), [(2, 1), (0, 3)])
def test_a_weight_that_was_set_wins_or_loses_whatever_the_sums_are(weight, position):
    core = Core(parallelism=1)
    core.run(*chain(3))
    core.run(task("set", priority=weight, length=2), dag_id="other")
    core.end_all()
    assert core.launches()[position : position + 2] == ["set[0]", "set[1]"]


def test_the_tasks_before_an_urgent_one_are_urgent_and_those_after_it_are_not():
    core = Core(parallelism=1)
    crowd(core, size=3)
    core.run(
        task("before", priority=12, own_priority=1, length=2),
        task("urgent", "before", priority=11, own_priority=10),
        task("after", "urgent"),
    )
    core.end_all()
    assert core.launches()[1:6] == ["before[0]", "before[1]", "urgent", "wait[1]", "after"]


def test_within_a_dag_the_sums_decide():
    core = Core(parallelism=1)
    core.run(task("set", priority=2), *chain(3))
    core.end_all()
    assert core.launches() == ["hop0", "set", "hop1", "hop2"]


def test_a_dag_that_is_busy_elsewhere_still_gets_its_turn_in_a_pool():
    core = Core(parallelism=8, db=1)
    crowd(core, pool="db")
    run = core.run(task("long", length=7), task("query", pool="db"))
    end_oldest(core)
    assert at(run, "query").state == "queued"


def test_a_dag_does_not_wait_behind_a_busier_ones_task_for_a_free_pool():
    core = Core(parallelism=6, db=2)
    core.run(task("long", length=5), dag_id="busy")
    crowd(core)
    core.serve(task("query", pool="db"), dag_id="busy")
    core.trigger("busy")
    core.run(task("small", pool="db"))
    for _ in range(2):
        core.end(list(core.world.attempts.values())[-1])
    assert "small" in core.launches()


def test_slots_that_are_kept_for_a_wide_task_are_not_taken_back_by_a_dag_that_holds_fewer():
    core = Core(db=10)
    core.serve(task("long", pool="db", length=3))
    core.trigger()
    crowd(core, pool="db")
    core.serve(task("wide", pool="db", pool_slots=7))
    wide = at(core.trigger(), "wide")
    for _ in range(7):
        core.end(list(core.world.attempts.values())[3])
    assert wide.state == "queued"


def test_a_crowd_that_waited_for_a_worker_is_not_let_out_first():
    core = Core(parallelism=2)
    workers = {"has_server": True, "owners": [], "queues": []}
    core.engine.set_workers(**workers, every_queue=False)
    crowd(core, "tasks")
    core.run(task("t"))
    core.engine.set_workers(**workers, every_queue=True)
    core.settle()
    assert held(core) == {"crowd": 1, "dag": 1}


@pytest.mark.parametrize("include_deferred", [False, True])
def test_deferred_tasks_that_wake_together_do_not_go_first(include_deferred):
    core = Core(parallelism=2)
    core.set_pool("default_pool", 128, include_deferred)
    crowd(core, size=20)
    while core.world.attempts:
        core.end(next(iter(core.world.attempts.values())), DEFER)
    for trigger in list(core.world.triggers):
        core.engine.end_trigger(trigger, Fired(None))
    core.settle()
    core.run(task("t"))
    end_oldest(core)
    assert held(core) == {"crowd": 1, "dag": 1}


def test_timers_that_are_due_together_fire_over_several_commits(monkeypatch):
    monkeypatch.setattr(timers, "AT_ONCE", 4)
    core = Core()
    run = core.run(task("wait", length=10))
    for instance in run.instances():
        core.end(instance, Rescheduled(core.now + timedelta(seconds=5)))
    assert len(core.wait(5).instances) == 4
    assert core.engine.next_tick() <= core.now
    assert core.why(at(run, "wait", 9)).text.startswith("is due, and follows")
    assert [len(core.wait(0).instances) for _ in range(3)] == [4, 2, 0]


def test_a_new_scheduler_knows_what_each_dag_holds():
    core = Core(parallelism=3)
    crowd(core)
    core.run(task("t", length=9))
    core.restart()
    core.settle()
    end_oldest(core)
    assert held(core) == {"crowd": 2, "dag": 1}


def test_the_reason_is_parallelism_when_the_pool_has_room_however_long_the_line_is():
    core = Core(parallelism=2)
    crowd(core, size=300)
    [run] = core.world.runs.values()
    assert core.why(at(run, "wait", 299)).kind is Blocker.PARALLELISM


def test_the_place_in_line_counts_the_turns_of_other_dags():
    core = Core(db=2)
    crowd(core, pool="db")
    run = core.run(task("t", pool="db", length=5))
    assert [core.why(at(run, "t", n)).position for n in range(5)] == [1, 2, 3, 5, 7]
    core.run(task("urgent", pool="db", priority=2, length=10), dag_id="urgent")
    assert core.why(at(run, "t", 0)).position == 11


def test_an_admission_looks_at_no_more_lines_when_more_tasks_and_dags_wait(monkeypatch):
    def looks(dags, size):
        core, seen = Core(parallelism=2), []
        for n in range(dags):
            crowd(core, "tasks", size, f"crowd{n}")
        with monkeypatch.context() as patch:
            for name in ("obstacle", "place"):
                real = getattr(Line, name)
                patch.setattr(Line, name, lambda line, real=real: seen.append(1) or real(line))
            end_oldest(core, 6)
        return len(seen)

    assert looks(30, 50) <= looks(3, 10)
