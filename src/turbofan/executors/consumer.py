"""The Celery worker inside `turbofan worker`.

Celery runs in a thread, and owns the connection, the prefetch, remote control and events. Its one
task hands an attempt to our worker, whose warm processes run it, and waits in a thread of Celery's
pool until the attempt is gone. So Celery's count of busy threads is the count of attempts.

Celery may lose a message or deliver it twice, as it does when a task outlasts a broker's timeout.
Neither matters: the scheduler sends again what nobody claims, and grants one claim.
"""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import msgspec
from celery import bootsteps
from celery.worker import WorkController, state

from turbofan.errors import Unavailable
from turbofan.executors.broker import TASK, Broker, queue_name
from turbofan.protocol.work import Start

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 5


class _ReturnNothing(bootsteps.StartStopStep):  # type: ignore[misc]
    """kombu would put back the messages of running tasks through a connection that has died."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        consumer.task_consumer.channel.do_restore = False


def _is_no_lost_ack(record: logging.LogRecord) -> bool:
    """An attempt may outlive the connection that brought it, which Celery takes for critical."""
    return not str(record.msg).startswith("Couldn't ack")


class _Controller(WorkController):  # type: ignore[misc]
    while_draining: Callable[[], None]

    def stats(self) -> dict[str, Any]:
        """Celery would show its tools the sentinels' password, which is a transport option."""
        stats: dict[str, Any] = super().stats()
        if isinstance(stats["broker"], dict):
            del stats["broker"]["transport_options"]
        return stats

    def stop(self, in_sighandler: bool = False, exitcode: int | None = None) -> None:
        """Every orderly end comes here, also `celery control shutdown`."""
        self.exitcode = exitcode
        # The rest of Celery's shutdown waits until our worker has no attempt left.
        try:
            self.consumer.stop()
        finally:
            self.while_draining()
        super().stop(in_sighandler, exitcode)


class CeleryConsumer:
    """One for a process, since Celery keeps its state in modules."""

    def __init__(
        self,
        broker: Broker,
        queues: Sequence[str],
        concurrency: int,
        start: Callable[[Start], asyncio.Future[None]],
    ) -> None:
        """`start` returns a future that ends with the attempt."""
        self._start = start
        self._loop = asyncio.get_running_loop()
        self._has_stopped = asyncio.Event()
        self._may_close = threading.Event()
        self._greeting = f"Taking tasks of queue {', '.join(queues)} from {broker.name}"

        def start_attempt(order: Any) -> None:
            self._hand_over(order)

        logging.getLogger("celery.worker.request").addFilter(_is_no_lost_ack)
        broker.app.set_default()
        broker.app.steps["consumer"].add(_ReturnNothing)
        broker.app.task(start_attempt, name=TASK, shared=False)
        self._controller = _Controller(
            app=broker.app,
            hostname=f"turbofan-{os.getpid()}@{socket.gethostname()}",
            queues=[queue_name(queue) for queue in queues],
            concurrency=concurrency,
            pool_cls="threads",
            # Workers have nothing to learn from each other, and asking delays the start.
            without_mingle=True,
            without_gossip=True,
            ready_callback=lambda _: log.info("%s", self._greeting),
        )
        self._controller.while_draining = self._while_draining
        # A daemon, since a broker that hangs must not hold up the exit.
        self._thread = threading.Thread(target=self._run_celery, name="celery", daemon=True)

    async def run(self) -> None:
        """Take attempts until cancelled, or until Celery stops by itself."""
        self._thread.start()
        try:
            await self._has_stopped.wait()
        finally:
            state.should_stop = 0
            if self._controller.hub:
                self._controller.hub.call_soon(lambda: None)  # wakes it to see that

    async def close(self) -> None:
        """Call it when no attempt is left. Raises `Unavailable` if Celery ended by an error."""
        self._may_close.set()
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join, CLOSE_TIMEOUT_S)
        if self._controller.exitcode:
            raise Unavailable("Celery stopped after an error, which is logged above.")

    def _run_celery(self) -> None:
        try:
            self._controller.start()
        finally:
            self._tell_stopped()

    def _while_draining(self) -> None:
        self._tell_stopped()
        self._may_close.wait()

    def _tell_stopped(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._has_stopped.set)

    def _hand_over(self, order: Any) -> None:
        async def attempt() -> None:
            await self._start(start)

        try:
            start = msgspec.convert(order, Start)
        except msgspec.ValidationError as error:
            log.error("Dropped a message that no scheduler of this release sent: %s", error)
            return
        if not self._may_close.is_set():
            with suppress(CancelledError):
                asyncio.run_coroutine_threadsafe(attempt(), self._loop).result()
