from tests.support.core import DEFER, Core, at, task
from turbofan.core.outcomes import Fired


def both(task_id="both", first="db", second="api", **options):
    return task(task_id, pool=first, further_pools={second: 1}, **options)


def used(core):
    return [core.world.gate.pool(name).used for name in ("db", "api")]


def test_a_task_takes_all_its_pools_or_none_and_the_reason_names_the_one_that_blocks():
    core = Core(db=5, api=1)
    run = core.run(task("holder", pool="api"), both())
    assert (used(core), core.why(at(run, "both")).pool) == ([0, 1], "api")
    core.end(at(run, "holder"))
    assert used(core) == [1, 1]
    core.restart()
    assert used(core) == [1, 1]


def test_tasks_that_name_two_pools_in_opposite_orders_do_not_deadlock():
    core = Core(db=1, api=1)
    run = core.run(both("one", length=3), both("other", "api", "db", length=3))
    core.end_all()
    assert run.state == "success"


def test_a_backlog_that_waits_for_one_pool_keeps_the_slots_of_one_task_in_the_other():
    core = Core(db=4, api=0)
    core.set_pool("api", 1)
    core.run(task("holder", pool="api"))
    core.serve(both(length=50), dag_id="backlog")
    for _ in range(5):
        core.trigger("backlog")
    core.run(task("narrow", pool="db", length=9), dag_id="narrow")
    assert core.active() == ["holder", "narrow[0]", "narrow[1]", "narrow[2]"]


def test_long_tasks_that_end_in_each_pool_by_turns_do_not_starve_a_task_that_needs_both():
    core = Core(db=1, api=1)
    core.run(task("a", pool="db"), task("b", pool="api"))
    core.run(both(), dag_id="waiter")
    for name in ("db", "api"):
        core.serve(task(name, pool=name), dag_id=name)
    ends = dict(zip(core.world.attempts.values(), (0, 200), strict=True))
    for second in range(0, 4000, 10):
        for instance in list(core.world.attempts.values()):
            if ends.setdefault(instance, second + 400) <= second and instance.task_id != "both":
                core.end(instance)
                core.trigger(instance.spec.pool)
        core.wait(10)
    assert "both" in core.launches()


def test_a_deferred_task_keeps_only_the_pools_that_count_it_and_resumes_before_their_waiters():
    core = Core(api=1)
    core.set_pool("db", 1, include_deferred=True)
    waits = at(core.run(both("waits")), "waits")
    core.end(waits, DEFER)
    assert used(core) == [1, 0]
    core.run(both("rival", priority=9), dag_id="other")
    core.engine.end_trigger(waits.deferral.id, Fired(None))
    core.settle()
    assert (core.active(), used(core)) == (["waits"], [1, 1])
