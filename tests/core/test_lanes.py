from tests.support.core import Core, at, task
from turbofan.core.spec import StreamSpec


def stream(core, dag_id, pool="db", **options):
    run = core.run(task(dag_id, pool=pool, stream=StreamSpec(99), **options), dag_id=dag_id)
    return at(run, dag_id)


def ask(core, instance, held, wanted=99):
    allowance = core.engine.adjust_lanes(core.start(instance), held, wanted)
    core.settle()
    return allowance


def test_a_stream_widens_into_the_free_slots_in_whole_items():
    core = Core(db=10)
    assert ask(core, stream(core, "s", pool_slots=3), 1) == 3
    assert core.world.gate.pool("db").used == 9


def test_in_the_default_pool_a_stream_is_one_task():
    core = Core()
    assert ask(core, stream(core, "s", pool="default_pool"), 1, 500) == 500
    assert core.world.gate.pool("default_pool").used == 1


def test_lanes_go_back_to_a_waiter_once_their_items_have_ended():
    core = Core(db=10)
    wide = stream(core, "s")
    assert ask(core, wide, 1) == 10
    core.run(task("waiter", pool="db", pool_slots=4))
    assert ask(core, wide, 10) == 6
    assert core.active() == ["s"]
    assert ask(core, wide, 6) == 6
    assert core.active() == ["s", "waiter"]


def test_a_stream_keeps_its_lanes_from_a_waiter_that_could_not_start_anyway():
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
