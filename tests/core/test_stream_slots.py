from tests.support.core import ERROR, Core, at, task
from turbofan.core.demands import Demand
from turbofan.core.outcomes import Rescheduled
from turbofan.core.reasons import Blocker
from turbofan.core.spec import StepSpec, StreamSpec


def stream(core, dag_id, pool="db", **options):
    run = core.run(task(dag_id, pool=pool, stream=StreamSpec(99), **options), dag_id=dag_id)
    return at(run, dag_id)


def report(core, instance, *demands):
    core.start(instance)
    allowances = core.engine.allow_steps(instance, demands)
    core.settle()
    return [allowance.items for allowance in allowances]


def ask(core, instance, held, wanted=99):
    return report(core, instance, Demand("", held, wanted))[0]


def pipeline(core, dag_id="p", **pools):
    steps = tuple(StepSpec(name, each) for name, each in pools.items())
    return at(core.run(task(dag_id, stream=StreamSpec(9, steps)), dag_id=dag_id), dag_id)


def test_a_stream_widens_into_the_free_slots_in_whole_items():
    core = Core(db=10)
    assert ask(core, stream(core, "s", pool_slots=3), 1) == 3
    assert core.world.gate.pool("db").used == 9


def test_in_the_default_pool_a_stream_is_one_task():
    core = Core()
    assert ask(core, stream(core, "s", pool="default_pool"), 1, 500) is None
    assert core.world.gate.pool("default_pool").used == 1


def test_slots_go_back_to_a_waiter_once_their_items_have_ended():
    core = Core(db=10)
    wide = stream(core, "s")
    assert ask(core, wide, 1) == 10
    core.run(task("waiter", pool="db", pool_slots=4))
    assert ask(core, wide, 10) == 6
    assert core.active() == ["s"]
    assert ask(core, wide, 6) == 6
    assert core.active() == ["s", "waiter"]


def test_a_stream_keeps_its_slots_from_a_waiter_that_could_not_start_anyway():
    core = Core(db=10)
    wide = stream(core, "s")
    ask(core, wide, 1)
    core.run(task("needs_all", pool="db", pool_slots=10))
    assert ask(core, wide, 10) == 10


def test_a_stream_does_not_widen_into_slots_that_are_kept_for_a_waiter():
    core = Core(db=10)
    narrow = stream(core, "s")
    core.run(task("needs_all", pool="db", pool_slots=10))
    assert ask(core, narrow, 1) == 1


def test_streams_share_evenly_and_one_takes_what_the_other_cannot_use():
    core = Core(db=10)
    first = stream(core, "first")
    ask(core, first, 1)
    second = stream(core, "second")
    ask(core, first, ask(core, first, 10))
    assert ask(core, second, 1) == 1
    assert ask(core, first, ask(core, first, 9)) == 5
    assert ask(core, second, 1) == 5
    assert ask(core, second, ask(core, second, 5, wanted=2), wanted=2) == 2
    assert ask(core, first, 5) == 8


def test_an_item_takes_the_slots_of_all_its_pools_and_the_reason_names_the_tightest():
    core = Core(db=10, api=6)
    wide = stream(core, "s", further_pools={"api": 2})
    assert ask(core, wide, 1) == 3
    assert [core.world.gate.pool(name).used for name in ("db", "api")] == [3, 6]
    assert core.why(wide).pool == "api"


def test_a_step_holds_slots_only_while_it_has_items():
    core = Core(db=4, api=2)
    each = pipeline(core, fetch={"api": 1}, load={"db": 2})
    used = lambda: [core.world.gate.pool(name).used for name in ("api", "db")]  # noqa: E731
    assert used() == [0, 0]
    assert report(core, each, Demand("fetch", 0, 9), Demand("load", 0, 0)) == [2, 0]
    assert report(core, each, Demand("fetch", 2, 9), Demand("load", 0, 9)) == [2, 2]
    assert report(core, each, Demand("fetch", 0, 0), Demand("load", 2, 1)) == [0, 1]
    assert used() == [0, 4]
    core.end(each)
    assert used() == [0, 0]


def test_a_step_waits_in_line_for_its_first_item_even_when_no_task_may_start():
    core = Core(parallelism=2, db=1)
    holder = at(core.run(task("holder", pool="db")), "holder")
    each = pipeline(core, load={"db": 1})
    assert report(core, each, Demand("load", 0, 5)) == [0]
    assert core.why(each).text.startswith("step 'load' needs 1 slot of pool 'db'")
    core.run(task("later", pool="db", length=3), task("other"), dag_id="later")
    core.end(holder)
    assert core.active() == ["p", "other"]
    assert report(core, each, Demand("load", 0, 5)) == [1]


def test_two_steps_take_turns_in_a_pool_of_one_slot():
    core = Core(db=1)
    each = pipeline(core, a={"db": 1}, b={"db": 1})
    assert report(core, each, Demand("a", 0, 5), Demand("b", 0, 5)) == [1, 0]
    assert report(core, each, Demand("a", 0, 0), Demand("b", 0, 5)) == [0, 1]


def eager_pair(core, **options):
    eager = StreamSpec(9, eager_input="make")
    run = core.run(task("make", retries=1, **options), task("use", "make", stream=eager, **options))
    return at(run, "make"), at(run, "use")


def test_an_eager_stream_is_ready_only_while_its_producer_runs():
    core = Core()
    make, use = eager_pair(core)
    assert core.active() == ["make"]
    core.start(make)
    core.settle()
    assert core.active() == ["make", "use"]
    core.end(make, ERROR)
    core.end(use, Rescheduled(core.now))
    core.wait(1)
    assert core.why(use).kind is Blocker.UPSTREAM
    core.wait(300)
    core.end(make, ERROR)
    assert use.state == "upstream_failed"


def test_an_eager_stream_with_nothing_to_run_gives_up_even_its_first_slot():
    core = Core(db=2)
    make, use = eager_pair(core, pool="db")
    core.start(make)
    core.settle()
    assert ask(core, use, 0, wanted=0) == 0
    assert core.world.gate.pool("db").used == 1
