from tests.support.core import DEFER, Core, at, task
from turbofan.core.outcomes import Fired
from turbofan.core.reasons import Blocker


def test_a_pool_admits_by_priority_then_by_map_index():
    core = Core(db=1)
    core.run(
        task("low", pool="db"),
        task("map", pool="db", priority=5, length=2),
        task("high", pool="db", priority=9),
    )
    core.end_all()
    assert core.launches() == ["high", "map[0]", "map[1]", "low"]


def test_a_slot_is_free_only_when_its_process_is_gone():
    core = Core(db=1)
    run = core.run(task("a", pool="db"), task("b", pool="db"), task("after", "a"))
    core.end(at(run, "a"), gone=False)
    assert core.active() == ["a", "after"]
    core.engine.gone(at(run, "a").attempt.id, "exited")
    core.settle()
    assert core.active() == ["after", "b"]


def test_successors_are_in_line_before_the_slot_is_given_away():
    core = Core(db=1)
    run = core.run(
        task("first", pool="db", priority=9),
        task("other", pool="db"),
        task("second", "first", pool="db", priority=5),
    )
    core.end(at(run, "first"))
    assert core.active() == ["second"]


def test_a_full_pools_urgent_backlog_does_not_delay_another_pool():
    core = Core(parallelism=2, full=1, free=1)
    core.run(task("urgent", pool="full", priority=99, length=500), task("humble", pool="free"))
    assert core.active() == ["urgent[0]", "humble"]


def wide_behind_two_holders():
    core = Core(db=3)
    holders = core.run(task("hold", pool="db", length=2), dag_id="holders")
    run = core.run(
        task("wide", pool="db", pool_slots=3, priority=5), task("narrow", pool="db", length=2)
    )
    return core, holders, run


def test_freed_slots_are_kept_for_a_wide_task():
    core, holders, _ = wide_behind_two_holders()
    core.end(at(holders, "hold", 0))
    assert core.active() == ["hold[1]"]
    core.end(at(holders, "hold", 1))
    assert core.active() == ["wide"]


def test_tasks_then_waiting_pass_once_when_no_holder_ends_for_a_minute():
    core, _, run = wide_behind_two_holders()
    assert (core.engine.next_tick() - core.now).total_seconds() == 60
    core.wait(59)
    assert core.active() == ["hold[0]", "hold[1]"]
    core.wait(1)
    core.run(task("latecomer", pool="db"), dag_id="late")
    core.end(at(run, "narrow", 0))
    core.end(at(run, "narrow", 1))
    assert core.launches() == ["hold[0]", "hold[1]", "narrow[0]", "narrow[1]"]
    core.end_all()
    assert core.launches()[4:] == ["wide", "latecomer"]


def test_a_holder_that_ends_starts_the_minute_again():
    core, holders, _ = wide_behind_two_holders()
    core.wait(50)
    core.end(at(holders, "hold", 0))
    core.wait(50)
    assert core.active() == ["hold[1]"]


def test_a_task_that_another_limit_blocks_reserves_nothing():
    core = Core(db=2)
    core.run(task("wide", pool="db", pool_slots=2, priority=9, max_active_tis_per_dag=0))
    core.run(task("narrow", pool="db"), dag_id="other")
    assert core.active() == ["narrow"]


def test_a_task_with_a_missing_or_small_pool_says_so_blocks_no_one_and_starts_once_fixed():
    core = Core(db=2)
    run = core.run(
        task("lost", pool="nowhere"),
        task("huge", pool="db", pool_slots=4, priority=9),
        task("small", pool="db"),
    )
    assert core.active() == ["small"]
    assert core.why(at(run, "lost")).kind is Blocker.POOL_MISSING
    assert core.why(at(run, "huge")).text == (
        "needs 4 slots, but pool 'db' has 2. Raise it: turbofan pools set db 4 \"\""
    )
    core.set_pool("nowhere", 1)
    core.set_pool("db", 5)
    assert core.active() == ["small", "lost", "huge"]


def test_minus_one_is_unlimited_zero_holds_all_and_shrinking_kills_nothing():
    core = Core(db=0)
    run = core.run(task("t", pool="db", length=300))
    assert core.active() == []
    core.set_pool("db", 3)
    core.set_pool("db", 1)
    core.end(at(run, "t", 0))
    assert core.active() == ["t[1]", "t[2]"]
    core.set_pool("db", -1)
    assert len(core.active()) == 299


def test_holders_still_count_after_their_pool_is_deleted_or_renamed():
    core = Core(old=2)
    core.run(task("hold", pool="old", length=2))
    core.engine.delete_pool("old")
    core.set_pool("old", 2)
    core.run(task("same", pool="old"), task("renamed", pool="new"), dag_id="other")
    core.engine.delete_pool("old", successor="new")
    core.set_pool("new", 2)
    assert core.active() == ["hold[0]", "hold[1]"]
    core.end_all()
    assert core.launches()[2:] == ["renamed"]


def test_a_deferred_task_frees_its_slots():
    core = Core(db=1)
    run = core.run(task("waits", pool="db"), task("next", pool="db"))
    core.end(at(run, "waits"), DEFER)
    assert core.active() == ["next"]


def test_with_include_deferred_a_task_resumes_on_its_own_slots_past_a_reservation():
    core = Core()
    core.set_pool("db", 2, include_deferred=True)
    waits = at(core.run(task("waits", pool="db")), "waits")
    core.end(waits, DEFER)
    core.run(task("wide", pool="db", pool_slots=2, priority=9), dag_id="other")
    assert core.active() == []
    core.engine.end_trigger(waits.deferral.id, Fired(None))
    core.settle()
    assert (core.active(), core.world.gate.pool("db").used) == (["waits"], 1)


def test_an_empty_task_needs_no_process_but_waits_for_room_in_its_pool():
    core = Core(db=1)
    run = core.run(
        task("hold", pool="db"),
        task("named", pool="db", is_empty=True),
        task("free", is_empty=True),
    )
    assert (at(run, "named").state, at(run, "free").state) == ("scheduled", "success")
    core.end_all()
    assert (run.state, core.launches(), at(run, "named").try_number) == ("success", ["hold"], 1)


def test_the_reason_names_the_holders_and_the_place_in_line():
    core = Core(db=10)
    core.run(task("load", pool="db", pool_slots=3, length=3), dag_id="etl")
    run = core.run(task("t", pool="db", pool_slots=2, length=4))
    assert core.why(at(run, "t", 2)).text == (
        "needs 2 slots of pool 'db'; 9 of 10 are held by etl.load[0] and 2 others; 3rd in line"
    )
