"""What a stopped run leaves undone, and what a mark keeps."""

import pytest

from tests.support.core import DEFER, ERROR, Core, at, states, task
from turbofan.core import edits
from turbofan.core.effects import Notify
from turbofan.core.outcomes import Skipped
from turbofan.core.states import RunState, TaskState

TEARDOWN = {"is_teardown": True, "trigger_rule": "all_done_setup_success"}


def stop_processes(core):
    for attempt in list(core.world.attempts):
        core.engine.gone(attempt, "killed")
    core.settle()


def cancel(core, run):
    core.engine.mark_run(run, RunState.FAILED, "marked as failed")
    stop_processes(core)


def clear(core, run, instances):
    core.engine.clear(run, instances, "cleared")
    core.settle()
    core.end_all()


STOPS = {
    "cancel": ({}, cancel),
    "fail_fast": ({"fail_fast": True}, lambda core, run: core.end(at(run, "other"), ERROR)),
    "timeout": ({"run_timeout_s": 60}, lambda core, _: core.wait(60)),
}


@pytest.mark.parametrize(("options", "stop"), STOPS.values(), ids=STOPS)
def test_the_work_that_a_stop_left_undone_is_all_that_counts_as_failed(options, stop):
    core = Core()
    run = core.run(
        task("declined"),
        task("after_declined", "declined"),
        task("other"),
        task("map", length=3),
        task("setup", "map", is_setup=True),
        task("work", "setup", setups=("setup",)),
        task("teardown", "setup", "work", **TEARDOWN),
        **options,
    )
    core.end(at(run, "declined"), Skipped())
    core.end(at(run, "map", 0))
    core.start(at(run, "map", 1))
    stop(core, run)
    stop_processes(core)
    assert run.state is RunState.FAILED
    assert {states(run)[each] for each in ("map[2]", "setup", "work", "teardown")} == {"skipped"}

    run, core.commands = core.reload(run), []
    clear(core, run, [i for i in run.instances() if edits.is_undone(i)])
    assert run.state is RunState.SUCCESS
    assert core.launches() == ["other", "map[1]", "map[2]", "setup", "work", "teardown"]


@pytest.mark.parametrize("cleared", [["a"], ["last"], ["a", "last"]], ids=" ".join)
@pytest.mark.parametrize("rule", ["all_success", "none_failed", "all_done"])
def test_a_cancelled_run_fails_again_while_some_of_its_work_is_undone(cleared, rule):
    core = Core()
    run = core.run(task("a"), task("b", "a"), task("last", "b", trigger_rule=rule))
    core.start(at(run, "a"))
    cancel(core, run)
    run = core.reload(run)
    clear(core, run, [at(run, task_id) for task_id in cleared])
    assert run.state is RunState.FAILED
    assert ("last" in core.launches()) == (rule == "all_done" and "last" in cleared)


@pytest.mark.parametrize(
    ("marked", "state", "ran", "ends"),
    [
        ("a", "success", ["b"], "success"),
        ("a", "failed", [], "failed"),
        ("b", "skipped", [], "failed"),
    ],
)
def test_only_a_success_lets_the_rest_of_a_cancelled_run_go_on(marked, state, ran, ends):
    core = Core()
    run = core.run(task("a"), task("b", "a", trigger_rule="all_done"))
    cancel(core, run)
    run, core.commands = core.reload(run), []
    core.engine.mark(run, [at(run, marked)], TaskState(state), "marked")
    core.settle()
    core.end_all()
    assert (core.launches(), run.state) == (ran, ends)
    assert not at(run, marked).halted


def test_marking_keeps_the_times_at_which_a_task_and_its_run_ran():
    core = Core()
    run = core.run(task("a"))
    attempt = core.start(at(run, "a"))
    core.wait(5)
    core.engine.finish(attempt, ERROR)
    stop_processes(core)

    def times():
        return [(each.start_date, each.end_date) for each in (run, at(run, "a"))]

    real = times()
    marks = [("task", "success"), ("run", "failed"), ("run", "success"), ("task", "failed")]
    for subject, state in marks:
        core.wait(3600)
        run = core.reload(run)
        if subject == "task":
            core.engine.mark(run, run.instances(), TaskState(state), "marked")
        else:
            core.engine.mark_run(run, RunState(state), "marked")
        core.settle()
        assert (run.state, times()) == (state, real)


def test_a_leaf_that_runs_after_a_cancel_does_not_hide_the_task_that_was_killed():
    core = Core()
    run = core.run(task("load"), task("report", "load", trigger_rule="all_done"))
    core.start(at(run, "load"))
    cancel(core, run)
    run = core.reload(run)
    clear(core, run, [at(run, "report")])
    assert (states(run), run.state) == ({"load": "failed", "report": "success"}, "failed")


@pytest.mark.parametrize("state", [RunState.SUCCESS, RunState.FAILED])
def test_the_preview_of_a_second_mark_lists_the_teardown_that_it_ends(state):
    core = Core()
    run = core.run(task("work"), task("tidy", "work", **TEARDOWN))
    core.engine.mark_run(run, state, "marked")
    core.settle()
    core.start(at(run, "tidy"))
    assert edits.marking(run, state) == [at(run, "tidy")]
    core.engine.mark_run(run, state, "marked")
    assert at(run, "tidy").state.value == run.state.value == state.value


@pytest.mark.parametrize("state", ["success", "failed"])
@pytest.mark.parametrize("subject", ["tasks", "run"])
def test_each_marked_task_is_announced_once(subject, state):
    core, hooks = Core(), {"has_success_hooks": True, "has_failure_hooks": True}
    heard = [task(each, **hooks) for each in ("running", "deferred", "queued")]
    run = core.run(*heard, task("without_hooks"))
    core.start(at(run, "running"))
    core.end(at(run, "deferred"), DEFER)
    if subject == "run":
        core.engine.mark_run(run, RunState(state), "marked")
    else:
        core.engine.mark(run, run.instances(), TaskState(state), "marked")
    stop_processes(core)
    told = [(c.instance.task_id, c.state, c.is_mark) for c in core.commands if type(c) is Notify]
    expected = [
        ("deferred", state, True),
        ("queued", state, True),
        ("running", state, state == "success"),
    ]
    assert sorted(told) == [each for each in expected if subject == "tasks" or each[0] != "queued"]
