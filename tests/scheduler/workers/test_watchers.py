from datetime import timedelta

import pytest

from tests.support.core import task
from tests.support.stepped import SteppedScheduler
from turbofan.core.outcomes import Crashed, Fired
from turbofan.core.spec import AssetCondition, AssetSpec, ScheduleSpec, WatcherSpec
from turbofan.errors import Invalid
from turbofan.protocol import work
from turbofan.protocol.commands import SetPaused
from turbofan.store.assets.watchers import WATCHERS
from turbofan.store.queries.runs import RUNS

ORDERS = AssetSpec("asset", "orders", "orders")
WATCHER = WatcherSpec("queue", ORDERS, "queues.Trigger", {"name": "orders"})


class Watching(SteppedScheduler):
    """Its worker also runs triggers."""

    def __init__(self, *args):
        self.running, self.starts = set(), 0
        super().__init__(*args)

    def post(self, message, on_reply=lambda reply: None):
        if isinstance(message, work.Hello):
            message = work.Hello(message.worker, message.attempts, tuple(self.running))
        super().post(message, on_reply)

    def _obey(self, order):
        if isinstance(order, work.StartTrigger):
            self.running.add(order.trigger)
            self.starts += 1
        elif isinstance(order, work.StopTrigger):
            self.running.remove(order.trigger)
        super()._obey(order)

    def declare(self, dag_id, watchers=(WATCHER,)):
        schedule = ScheduleSpec(assets=AssetCondition("all", (ORDERS,)))
        self.serve(task("a"), dag_id=dag_id, schedule=schedule, watchers=watchers)

    def states_after(self, seconds=0):
        self.now += timedelta(seconds=seconds)
        self.settle()
        return [watcher.state for watcher in self.fetch(WATCHERS)], len(self.running)


@pytest.fixture
def stepped(database, monkeypatch):
    stepped = Watching(database, monkeypatch)
    stepped.declare("one")
    return stepped


def test_dags_share_one_trigger_which_a_new_scheduler_adopts(stepped):
    stepped.declare("two")
    stepped.restart()
    assert stepped.states_after(5) == (["watching"], 1) and stepped.starts == 1


def test_an_event_starts_each_dag_once_even_if_it_is_sent_again(stepped):
    stepped.declare("two")
    (trigger,) = stepped.running
    event = work.Request(
        trigger, {"type": "WatcherEvent", "trigger": trigger, "id": "1", "payload": 7}
    )
    stepped.call(event)
    stepped.restart()
    stepped.call(event)
    assert [run.dag_id for run in stepped.fetch(RUNS)] == ["one", "two"]
    with pytest.raises(Invalid, match="has no task"):
        stepped.call(work.Request(trigger, {"type": "GetHITLDetailResponse"}))


def test_a_watcher_runs_only_while_it_is_declared_and_a_dag_is_unpaused(stepped):
    stepped.call(SetPaused(("one",), True))
    assert stepped.states_after() == (["idle"], 0)
    stepped.call(SetPaused(("one",), False))
    assert stepped.states_after() == (["watching"], 1)
    stepped.declare("one", watchers=())
    assert stepped.states_after() == ([], 0)


def test_a_trigger_that_fails_is_started_again_after_a_growing_wait(stepped):
    for wait_s in (2, 4, 8):
        stepped.call(work.TriggerEnded(stepped.running.pop(), Crashed(["no route"])))
        assert stepped.states_after(wait_s - 0.5) == (["failing"], 0)
        assert stepped.states_after(0.5) == (["failing"], 1)
    assert stepped.states_after(61) == (["watching"], 1)
    stepped.call(work.TriggerEnded(stepped.running.pop(), Fired(None)))
    assert stepped.states_after() == (["watching"], 1)


def test_a_trigger_that_its_worker_has_lost_is_started_again(stepped):
    stepped.running.clear()
    stepped.restart()
    assert stepped.states_after() == (["watching"], 1) and stepped.starts == 2
