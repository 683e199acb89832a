"""Takes attempts from the broker for a remote worker.

This is kombu, Celery's own messaging layer, without Celery's pool of processes: the attempts
run in the worker's warm ones. A message is acknowledged as soon as it is taken. The scheduler
sends again whatever nobody claims, so no broker timeout has to outlast a task.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from turbofan.executors.broker import Broker, queue_name, unpack
from turbofan.protocol.work import Start

log = logging.getLogger(__name__)

POLL_S = 1
RETRY_S = 1


class QueueConsumer:
    def __init__(
        self,
        broker: Broker,
        queues: Sequence[str],
        concurrency: int,
        start: Callable[[Start], asyncio.Future[None]],
        connected: asyncio.Event,
    ) -> None:
        """`start` returns a future that ends with the attempt. Nothing is taken unless
        `connected` is set: another worker may be able to claim what this one could not."""
        self._broker = broker
        self._queues = queues
        self._start = start
        self._connected = connected
        self._free = concurrency
        self._changed = threading.Condition()
        self._stopped = False
        self._is_failing = False

    async def run(self) -> None:
        """Take attempts until cancelled."""
        self._loop = asyncio.get_running_loop()
        # A daemon, since kombu blocks, and a broker that hangs must not hold up the exit.
        threading.Thread(target=self._keep_consuming, name="broker", daemon=True).start()
        try:
            await asyncio.Future()
        finally:
            with self._changed:
                self._stopped = True
                self._changed.notify()

    def _keep_consuming(self) -> None:
        while not self._stopped:
            connection = None
            try:
                connection = self._broker.connect()
                self._consume(connection)
                connection.release()
            except Exception as error:
                if not self._is_failing and not self._stopped:
                    cause = self._broker.explain(error)
                    log.warning("No broker at %s (%s). Trying again.", self._broker.name, cause)
                self._is_failing = True
                if connection:
                    with suppress(Exception):
                        connection.collect()
                with self._changed:
                    self._changed.wait_for(lambda: self._stopped, RETRY_S)

    def _consume(self, connection: Any) -> None:
        arrived: list[Any] = []
        queues = [self._broker.app.amqp.queues[queue_name(queue)] for queue in self._queues]
        consumer = connection.Consumer(queues, connection.channel(), on_message=arrived.append)
        consumer.qos(prefetch_count=1)
        log.info("Taking tasks of queue %s from %s", ", ".join(self._queues), self._broker.name)
        self._is_failing = False
        while not self._stopped:
            with self._changed:
                if not self._changed.wait_for(self._has_room, POLL_S / 5):
                    continue
            consumer.consume()
            with suppress(TimeoutError):
                connection.drain_events(timeout=POLL_S)
            taken = []
            while arrived and self._has_room():
                taken.append(arrived.pop(0))
                self._take(taken[-1].body)
            if not self._has_room():
                # Before the acknowledgement, which RabbitMQ answers with the next message.
                consumer.cancel()
            for message in taken:
                message.ack()
            while arrived:
                arrived.pop().requeue()

    def _has_room(self) -> bool:
        return self._free > 0 and self._connected.is_set() and not self._stopped

    def _take(self, body: bytes | str) -> None:
        try:
            start = unpack(body)
        except msgspec.DecodeError as error:
            log.error("Dropped a message that no scheduler of this release sent: %s", error)
            return
        self._adjust(-1)
        self._loop.call_soon_threadsafe(self._begin, start)

    def _begin(self, start: Start) -> None:
        if not self._stopped:
            self._start(start).add_done_callback(lambda _: self._adjust(+1))

    def _adjust(self, slots: int) -> None:
        with self._changed:
            self._free += slots
            self._changed.notify()
