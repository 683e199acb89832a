from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.core import DEFER, ERROR, OK, Core, at, states, task
from turbofan.core import attempts, edits
from turbofan.core.effects import CancelTrigger, KillAttempt, Notify
from turbofan.core.outcomes import Deferred, Fired
from turbofan.core.reasons import Blocker
from turbofan.core.spec import Combined, Output
from turbofan.core.states import RunState, TaskState


def kinds(core, kind):
    return [command for command in core.commands if isinstance(command, kind)]


def clear(core, run, *tasks, downstream=False):
    chosen = edits.select(run, tasks, upstream=False, downstream=downstream)
    core.engine.clear(run, edits.clearable(chosen), "cleared")
    core.settle()


def test_an_attempt_that_never_started_is_queued_again_at_no_cost():
    core = Core()
    instance = at(core.run(task("t")), "t")
    first = instance.attempt.id
    core.engine.gone(first, "worker went away")
    core.settle()
    assert (instance.state, instance.try_number) == ("queued", 1)
    assert core.engine.claim(first, "worker") is None


def test_only_one_worker_gets_an_attempt():
    core = Core()
    attempt = core.start(at(core.run(task("t")), "t"))
    assert core.engine.claim(attempt, "another") is None


def test_a_lost_attempt_is_a_failed_try_whose_callbacks_fire_once():
    core = Core()
    instance = at(core.run(task("t", retries=1, retry_delay_s=5, has_failure_hooks=True)), "t")
    attempt = core.start(instance)
    core.engine.gone(attempt, "its worker died")
    core.engine.gone(attempt, "its worker died")
    core.settle()
    assert core.why(instance).kind is Blocker.RETRY_DELAY
    core.wait(5)
    core.end(instance, ERROR)
    assert [notify.state for notify in kinds(core, Notify)] == ["up_for_retry"]
    assert (instance.state, instance.try_number) == ("failed", 2)


def test_a_retry_waits_for_the_last_process_to_go():
    core = Core()
    instance = at(core.run(task("t", retries=1, retry_delay_s=0)), "t")
    core.end(instance, ERROR, gone=False)
    core.wait(9)
    assert (core.launches(), core.why(instance).kind) == (["t"], Blocker.PROCESS_ENDING)


@pytest.mark.parametrize(
    ("delay", "try_number", "least", "most"),
    [(10, 1, 10, 19), (10, 3, 40, 79), (10, 5000, 600, 600), (0, 5000, 1, 1)],
)
def test_backoff_grows_and_is_clamped(delay, try_number, least, most):
    spec = task("t", retry_delay_s=delay, retry_backoff=2, max_retry_delay_s=600)
    instance = at(Core().run(spec), "t")
    instance.try_number = try_number
    assert least <= attempts.retry_delay_s(instance) <= most


def test_a_deferral_stays_in_its_try_and_can_time_out():
    core = Core()
    instance = at(core.run(task("t")), "t")
    core.end(instance, Deferred(replace(DEFER.trigger, timeout_s=30)))
    assert core.why(instance).kind is Blocker.DEFERRED
    trigger = instance.deferral.id
    core.wait(30)
    assert kinds(core, CancelTrigger) == [CancelTrigger(trigger, by_user=False)]
    assert core.engine.end_trigger(trigger, Fired("late")) is None
    assert (instance.state, instance.try_number, instance.deferral.timed_out) == ("queued", 1, True)


def test_a_cleared_running_task_is_killed_and_its_late_report_is_ignored():
    core = Core()
    run = core.run(task("t"), task("after", "t"))
    attempt = core.start(at(run, "t"))
    clear(core, run, ("t", None))
    assert len(kinds(core, KillAttempt)) == 1
    assert core.engine.finish(attempt, OK) is None
    assert states(run) == {"t": "restarting", "after": "none"}
    core.engine.gone(attempt, "killed")
    core.settle()
    assert (core.active(), at(run, "t").try_number) == (["t"], 2)


def test_a_task_at_the_gate_goes_back_when_its_parent_is_cleared():
    core = Core(db=0)
    run = core.run(task("a"), task("b", "a", pool="db"))
    core.end(at(run, "a"))
    clear(core, run, ("a", None))
    core.set_pool("db", 1)
    assert core.active() == ["a"]
    assert core.why(at(run, "b")).text == "waits for 'a' (trigger rule all_success)"


def test_a_branchs_choice_holds_for_a_child_that_is_cleared_later():
    core = Core()
    run = core.run(task("pick", can_skip=True), task("left", "pick"), task("right", "pick"))
    core.start(at(run, "pick"))
    core.engine.record_skips(at(run, "pick"), followed=["left"])
    core.end(at(run, "pick"))
    clear(core, run, ("right", None))
    assert states(run) == {"pick": "success", "left": "queued", "right": "skipped"}


def test_clearing_an_index_of_a_mapped_group_keeps_to_its_lane():
    core = Core()
    lanes = {"length": 2, "mapped_group": "g"}
    run = core.run(task("a", **lanes), task("b", "a", **lanes), task("sum", "b"))
    core.end_all()
    core.commands.clear()
    clear(core, core.reload(run), ("a", 1), downstream=True)
    core.end_all()
    assert core.launches() == ["a[1]", "b[1]", "sum"]


def test_a_map_follows_the_new_length_of_its_cleared_source():
    core = Core()
    run = core.run(task("list"), task("each", "list", length=Output("list")))
    for length, expected in [(3, "sss"), (1, "srr"), (4, "ssss")]:
        core.end(at(run, "list"), length=length)
        core.end_all()
        found = sorted(run.nodes["each"].instances.items())
        assert "".join(instance.state[0] for _, instance in found) == expected
        run = core.reload(run)
        clear(core, run, ("list", None), downstream=True)


def test_a_wide_map_expands_in_steps_and_survives_a_restart_midway():
    core = Core()
    run = core.run(task("list"), task("each", "list", length=Output("list")), task("sum", "each"))
    core.end(at(run, "list"), length=450)
    assert len(run.nodes["each"].instances) < 200
    core.restart()
    core.settle()
    core.end_all()
    assert core.launches() == ["list", *(f"each[{i}]" for i in range(450)), "sum"]


def test_marking_a_failure_as_success_lets_the_tasks_after_it_run():
    core = Core()
    run = core.run(task("a"), task("b", "a"))
    core.end(at(run, "a"), ERROR)
    assert run.state == "failed"
    run = core.reload(run)
    core.engine.mark(run, [at(run, "a")], TaskState.SUCCESS, "marked")
    core.settle()
    core.end_all()
    assert (run.state, core.launches()) == ("success", ["a", "b"])


def test_a_cancelled_run_runs_its_teardown_and_then_fails():
    core = Core()
    run = core.run(
        task("up", is_setup=True),
        task("work", "up", setups=("up",)),
        task("more", "work", setups=("up",)),
        task("down", "up", "more", is_teardown=True, trigger_rule="all_done_setup_success"),
    )
    core.end(at(run, "up"))
    attempt = core.start(at(run, "work"))
    core.engine.mark_run(run, RunState.FAILED, "cancelled")
    core.engine.gone(attempt, "killed")
    core.settle()
    core.end_all()
    assert states(run) == {"up": "success", "work": "failed", "more": "skipped", "down": "success"}
    assert run.state == "failed"


def test_a_run_that_times_out_kills_its_tasks():
    core = Core()
    run = core.run(task("a"), task("b", "a"), run_timeout_s=10)
    core.start(at(run, "a"))
    core.wait(10)
    assert (run.state, states(run)) == ("failed", {"a": "skipped", "b": "skipped"})
    assert len(kinds(core, KillAttempt)) == 1


def test_a_fault_in_one_run_fails_that_run_alone():
    core = Core()
    broken = core.run(task("a"), task("b", "a", trigger_rule="no such rule"))
    sound = core.run(task("a"), dag_id="sound")
    core.end_all()
    assert (broken.state, sound.state) == ("failed", "success")


def growing_map(length=450):
    core = Core()
    run = core.run(task("list"), task("each", "list", length=Output("list")), task("sum", "each"))
    core.end(at(run, "list"), length=length)
    return core, run


def test_marking_one_index_of_a_map_that_is_still_growing_loses_no_other():
    core, run = growing_map()
    chosen = edits.select(run, [("each", 7)], upstream=False, downstream=False)
    core.engine.mark(run, chosen, TaskState.SUCCESS, "marked")
    core.end_all()
    assert list(states(run).values()) == ["success"] * 452


def test_a_map_goes_on_growing_when_its_running_index_is_cleared():
    core, run = growing_map()
    attempt = core.start(at(run, "each", 7))
    clear(core, run, ("each", 7))
    while core.world.growing:
        core.wait(0)
    assert 449 in run.nodes["each"].instances
    core.engine.gone(attempt, "killed")
    core.settle()
    core.end_all()
    assert list(states(run).values()) == ["success"] * 452


def test_a_map_that_has_shrunk_to_nothing_grows_again():
    core, run = growing_map(2)
    for length in (0, 3):
        core.end_all()
        run = core.reload(run)
        clear(core, run, ("list", None), downstream=True)
        core.end(at(run, "list"), length=length)
    assert core.active() == ["each[0]", "each[1]", "each[2]"]


def test_a_map_that_no_scheduler_could_hold_fails_alone():
    core = Core()
    cube = Combined("product", (Output("list"),) * 3)
    run = core.run(task("list"), task("each", "list", length=cube), task("sum", "each"))
    core.end(at(run, "list"), length=1000)
    assert states(run) == {"list": "success", "each": "failed", "sum": "upstream_failed"}
    assert "1,000,000,000 instances" in at(run, "each").cause


def test_a_timeout_beyond_the_calendar_is_no_timeout():
    core = Core()
    run = core.run(task("a"), run_timeout_s=timedelta.max.total_seconds())
    core.end_all()
    assert core.reload(run).state == "success"
