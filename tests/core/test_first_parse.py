"""A run moves to the graph of its own parse, as long as none of its tasks has begun."""

import pytest

from tests.support.core import ERROR, Core, at, states, task
from turbofan.core import first_parse
from turbofan.core.graph import Graph
from turbofan.core.model import Version
from turbofan.core.spec import DagSpec
from turbofan.core.states import RunState


def parsed(core, run, *tasks):
    version = Version(run.version.id + 1000, Graph(DagSpec("dag", tasks)), run.version.source)
    core.engine.accept_first_parse(run, version)
    core.settle()


def test_the_admitted_attempts_are_withdrawn_and_spend_no_try():
    core = Core(one=1)
    run = core.run(task("load", pool="one"), task("old", pool="one"))
    first = at(run, "load").attempt.id
    parsed(core, run, task("new", pool="one"), task("load", "new", pool="one"))

    assert core.engine.claim(first, "worker") is None
    assert states(run) == {"new": "queued", "load": "none"}
    core.end_all()
    assert run.state is RunState.SUCCESS
    assert at(run, "load").try_number == 1


def test_what_ended_without_a_process_is_judged_again():
    core = Core()
    alert = task("alert", "begin", trigger_rule="one_failed")
    run = core.run(task("begin", is_empty=True), alert, task("work", "begin"))
    assert states(run) == {"begin": "success", "alert": "skipped", "work": "queued"}
    parsed(core, run, task("begin"), alert, task("work", "begin"))
    core.end(at(run, "begin"), ERROR)

    assert states(run) == {"begin": "failed", "alert": "queued", "work": "upstream_failed"}


def test_a_map_over_a_list_takes_the_lists_new_length():
    core = Core()
    run = core.run(task("each", length=2))
    parsed(core, run, task("each", length=3))

    assert sorted(core.active()) == ["each[0]", "each[1]", "each[2]"]


def test_a_cleared_run_gains_the_new_task_and_keeps_what_was_done():
    core = Core()
    run = core.run(task("a"), task("b", "a"))
    core.end_all()
    core.wait(1)
    run = core.reload(run)
    core.engine.clear(run, [at(run, "b")], "cleared")
    core.settle()
    parsed(core, run, task("a"), task("b", "a"), task("c", "b"))

    assert states(run) == {"a": "success", "b": "queued", "c": "none"}
    assert at(run, "b").try_number == 2


def test_a_run_in_which_a_task_has_begun_keeps_its_graph():
    core = Core()
    run = core.run(task("a"), task("b"))
    core.start(at(run, "a"))
    parsed(core, run, task("other"))

    assert states(run) == {"a": "running", "b": "queued"}


@pytest.mark.parametrize("is_outdated", [False, True])
def test_a_cleared_run_that_was_left_on_an_older_version_does_not_move(is_outdated):
    core = Core()
    run = core.run(task("a"))
    core.end_all()
    if is_outdated:
        core.serve(task("a"), task("new"))
    run = core.reload(run)
    core.engine.clear(run, run.instances(), "cleared")
    core.settle()
    assert first_parse.is_awaited(run) is not is_outdated
