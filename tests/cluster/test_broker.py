"""The publisher and the consumer on real brokers, without the rest of the product."""

import asyncio
import itertools
import socket

import pytest

from tests.support.servers import PASSWORD, RabbitMQ, Redis
from tests.support.waiting import wait_for
from turbofan import clock
from turbofan.core.spec import DagSource
from turbofan.executors.broker import Broker
from turbofan.executors.consumer import QueueConsumer
from turbofan.executors.publisher import Publisher
from turbofan.protocol.work import InstanceKey, Start
from turbofan.settings import Settings

_numbers = itertools.count()


@pytest.fixture(scope="module", params=[Redis, pytest.param(RabbitMQ, marks=pytest.mark.slow)])
def broker(request):
    with request.param() as server:
        yield server


@pytest.fixture
def settings(broker):
    return Settings.load({"TURBOFAN_BROKER_URL": broker.url})


@pytest.fixture
def publish(settings):
    publisher = Publisher(settings)

    def publish(queue):
        now = clock.now()
        key, source = InstanceKey("dag", "run", "task"), DagSource("bundle", "dag.py")
        publisher.send(start := Start(f"a{next(_numbers)}", key, 1, queue, source, now, now, now))
        return start

    yield publish
    publisher.close()


class Taker:
    def __init__(self, settings, queues, concurrency, finish_at_once=False):
        self._finish_at_once = finish_at_once
        self.running = {}
        self.taken = []
        self.peak = 0
        self.connected = asyncio.Event()
        self.connected.set()
        consumer = QueueConsumer(Broker(settings), queues, concurrency, self._start, self.connected)
        self.task = asyncio.create_task(consumer.run())

    def _start(self, start):
        self.taken.append(start)
        gone = self.running[start.attempt] = asyncio.get_running_loop().create_future()
        self.peak = max(self.peak, len(self.running))
        if self._finish_at_once:
            self.finish_one()
        return gone

    def finish_one(self):
        self.running.popitem()[1].set_result(None)


async def until(condition):
    await asyncio.to_thread(wait_for, condition, 30)


def test_a_full_worker_leaves_messages_to_others_and_goes_on_when_it_has_room(settings, publish):
    async def scenario():
        small = Taker(settings, ["a", "b"], 2)
        sent = [publish(queue) for queue in "ab" * 3]
        await until(lambda: len(small.taken) == 2)
        large = Taker(settings, ["a", "b"], 4)
        await until(lambda: len(large.taken) == 4)
        assert set(small.taken + large.taken) == set(sent)

        for start in [publish(queue) for queue in "ab" * 10]:
            sent.append(start)
            small.finish_one()
            await until(lambda: len(small.running) == 2)
        assert sorted(small.taken + large.taken, key=sent.index) == sent
        assert (small.peak, large.peak) == (2, 4)

    asyncio.run(scenario())


def test_attempts_that_end_at_once_do_not_stall_a_worker_with_one_slot(settings, publish):
    async def scenario():
        taker = Taker(settings, ["d"], 1, finish_at_once=True)
        sent = [publish("d") for _ in range(200)]
        await until(lambda: taker.taken == sent)

    asyncio.run(scenario())


def test_both_ends_outlast_the_broker_and_keep_its_password_to_themselves(
    broker, settings, publish, caplog
):
    async def scenario():
        taker = Taker(settings, ["c"], 5)
        before = publish("c")
        await until(lambda: taker.taken == [before])
        broker.stop()
        during = publish("c")
        await until(lambda: "Tasks wait" in caplog.text and "Trying again" in caplog.text)
        broker.start()
        await until(lambda: during in taker.taken)

    asyncio.run(scenario())
    assert PASSWORD not in caplog.text


def test_a_silent_connection_is_probed_so_that_a_vanished_broker_is_noticed(broker, settings):
    with Broker(settings).connect() as connection:
        if isinstance(broker, Redis):
            sock = connection.channel().client.connection_pool.get_connection()._sock
        else:
            sock = connection.connection.sock
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        if hasattr(socket, "TCP_KEEPIDLE"):
            assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) <= 60
