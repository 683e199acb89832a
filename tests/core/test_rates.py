import pytest

from tests.support.core import Core, at, task
from turbofan.core.demands import Demand
from turbofan.core.pace import Pace, Refusal, parse_rate, rate_text
from turbofan.core.reasons import Blocker
from turbofan.core.spec import StreamSpec


def rated(**rates):
    core = Core()
    for name, rate in rates.items():
        core.set_pool(name, -1, rate=rate)
    return core


def run_clock(core, seconds):
    """Wakes only when the core asks to be woken."""
    end = core.now.timestamp() + seconds
    while (when := core.engine.next_tick()) and when.timestamp() <= end:
        core.wait((when - core.now).total_seconds())
    core.wait(end - core.now.timestamp())


def stream(core, dag_id, **options):
    run = core.run(task(dag_id, stream=StreamSpec(9), **options), dag_id=dag_id)
    for instance in run.instances():
        core.start(instance)
    return run.instances()


def ask(core, instance, **demand):
    [allowance] = core.engine.allow_steps(instance, [Demand("", 1, 1, **demand)])
    core.settle()
    return allowance


@pytest.mark.parametrize(
    ("text", "rate"),
    [("50/s", 50), (" 30 / Min ", 0.5), ("1.8/h", 0.0005), ("0/s", None), ("5", None), (5, None)],
)
def test_a_rate_is_a_number_and_a_unit(text, rate):
    assert parse_rate(text) == rate
    assert rate is None or parse_rate(rate_text(rate)) == rate


def test_tasks_of_all_runs_start_at_the_rate_of_their_pool_also_after_a_restart():
    core = rated(api=2)
    run = core.run(task("t", pool="api", length=50), task("free"))
    core.run(task("u", pool="api"), dag_id="other")
    run_clock(core, 4.9)
    assert len(core.launches()) == 1 + 10
    reason = core.why(at(run, "t", 10))
    assert (reason.kind, reason.pool) == (Blocker.POOL_RATE, "api")
    core.restart()
    core.settle()
    assert len(core.launches()) == 1 + 10
    core.set_pool("api", -1)
    assert len(core.launches()) == 1 + 51


def test_raising_a_slow_rate_applies_at_once():
    core = rated(api=1 / 3600)
    core.run(task("t", pool="api", length=3))
    core.set_pool("api", -1, rate=10)
    run_clock(core, 1)
    assert len(core.launches()) == 3


def test_a_task_in_two_pools_with_rates_is_not_starved_by_the_tasks_of_each():
    core = rated(a=1, b=0.7)
    core.run(task("a", pool="a", length=99), task("b", pool="b", length=99))
    run_clock(core, 3.3)
    core.run(task("both", pool="a", further_pools={"b": 1}, priority=9), dag_id="other")
    run_clock(core, 3)
    assert "both" in core.launches()


def test_streams_book_many_turns_at_once_that_never_overlap_and_leave_turns_for_tasks():
    core = rated(api=100)
    [first], [second] = stream(core, "first", pool="api"), stream(core, "second", pool="api")
    one = ask(core, first, turns_wanted=10).turns
    core.run(task("t", pool="api", length=3), dag_id="tasks")
    two = ask(core, second, turns_wanted=999).turns
    assert (one.first_in_s, one.interval_s, one.count) == (0, 0.01, 10)
    assert (two.first_in_s, two.count) == (pytest.approx(0.1, abs=1e-4), 20)
    assert ask(core, first, turns_wanted=10).turns.first_in_s == pytest.approx(0.33, abs=1e-4)
    run_clock(core, 0.33)
    assert core.launches()[2:] == ["t[0]", "t[1]", "t[2]"]


def test_a_refusal_in_a_pool_with_a_rate_pauses_and_slows_all_its_users():
    core = rated(api=100)
    [first], [second] = stream(core, "first", pool="api"), stream(core, "second", pool="api")
    ask(core, first, accepted=40, refusal=Refusal(4, 0))
    heard = ask(core, second, turns_wanted=1)
    assert (heard.paused_for_s, heard.turns.first_in_s, heard.back_off.rate) == (4, 4, 9)
    waiter = at(core.run(task("t", pool="api"), dag_id="tasks"), "t")
    assert core.why(waiter).kind is core.why(second).kind is Blocker.BACK_OFF
    assert "9/s with all users of pool 'api'" in core.why(waiter).text
    run_clock(core, 3.9)
    assert waiter.state == "scheduled"
    run_clock(core, 0.3)
    assert waiter.state == "queued"


def test_a_short_pause_does_not_bring_the_next_turn_of_a_slow_pool_forward():
    core = rated(api=0.1)
    [first], [second] = stream(core, "first", pool="api"), stream(core, "second", pool="api")
    assert ask(core, first, turns_wanted=1).turns.first_in_s == 0
    ask(core, first, refusal=Refusal(1, 0))
    assert ask(core, second, turns_wanted=1).turns.first_in_s == pytest.approx(10)


def test_a_pool_that_only_tasks_still_use_comes_back_to_its_rate():
    core = rated(api=10)
    [refused] = stream(core, "refused", pool="api")
    assert ask(core, refused, refusal=Refusal(1, 0)).back_off.rate == 1
    core.run(task("t", pool="api", length=15), dag_id="tasks")
    run_clock(core, 7)
    assert core.engine.world.gate.pool("api").pace.rate == 10


def test_shards_share_a_back_off_and_a_new_scheduler_learns_it_from_them():
    core = Core()
    first, second = stream(core, "s", length=2)
    assert not ask(core, second).needs_turns
    known = ask(core, first, accepted=20, refusal=Refusal(2, 0)).back_off
    assert ask(core, second).back_off == known
    core.restart()
    first, second = core.world.attempts.values()
    ask(core, first, back_off=known)
    assert ask(core, second).paused_for_s == 2


def call_server(limit, window_s, ban_s, seconds):
    """A client that goes as fast as its pace allows, and at most at 500 calls a second."""
    pace, now, window, calls, accepted, refused = Pace(), 0.0, None, 0, 0, 0
    while now < seconds:
        calls = calls + 1 if int(now / window_s) == window else 1
        window = int(now / window_s)
        if calls > limit:
            refused += 1
            pace.hear(0, Refusal(ban_s or (window + 1) * window_s - now, 0), now)
            now = pace.paused_until
        else:
            accepted += 1
            pace.hear(1, None, now)
        now += 1 / min(pace.rate, 500)
    return accepted / (limit / window_s * seconds), refused


@pytest.mark.parametrize(
    ("limit", "window_s", "ban_s", "seconds"),
    [(50, 1, 3, 60), (50, 1, 3, 600), (600, 60, None, 1800), (1, 10, None, 1800), (5, 1, 30, 1800)],
)
def test_a_back_off_finds_most_of_what_a_server_allows_with_few_refusals(
    limit, window_s, ban_s, seconds
):
    share, refused = call_server(limit, window_s, ban_s, seconds)
    assert share > 0.6
    assert refused < 5 + seconds / max(window_s, ban_s or 0) / 5


def test_a_back_off_ends_once_the_server_takes_everything_again():
    pace, now = Pace(), 0.0
    pace.hear(0, None, now)
    pace.hear(10, Refusal(None, 0), now := 1)
    while pace.back_off:
        now += 0.1
        pace.hear(round(pace.rate / 10) + 1, None, now)
        assert now < 20


def test_refusals_with_no_time_and_no_success_between_them_pause_for_ever_longer():
    pace, now, pauses = Pace(), 0.0, []
    for _ in range(8):
        pace.hear(0, Refusal(None, 0), now)
        pace.hear(0, Refusal(None, 0.5), now + 0.1)  # of a call that was under way
        pauses.append(pace.paused_until - now)
        now = pace.paused_until + 1
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]
