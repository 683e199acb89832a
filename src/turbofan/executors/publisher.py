"""The Celery executor: publishes each attempt to the queue that its task names."""

import logging
import threading
from contextlib import suppress
from typing import Any

import msgspec

from turbofan.executors.broker import TASK, Broker, queue_name
from turbofan.protocol.work import Start
from turbofan.settings import Settings

log = logging.getLogger(__name__)

MAX_WAITING = 10_000
"""More are dropped. The scheduler sends them again, as it does whatever is not claimed."""
RETRY_S = 1


class Publisher:
    """Publishes from a thread, so that a broker that is slow or down never holds up scheduling."""

    def __init__(self, settings: Settings) -> None:
        self._broker = Broker(settings)
        self._waiting: dict[str, Start] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._connection: Any = None
        threading.Thread(target=self._keep_publishing, name="broker", daemon=True).start()

    def send(self, start: Start) -> None:
        with self._changed:
            if len(self._waiting) < MAX_WAITING:
                self._waiting[start.attempt] = start
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _keep_publishing(self) -> None:
        failures = 0
        while start := self._next():
            try:
                self._publish(start)
            except Exception as error:
                self._disconnect()
                failures += 1
                # The first failure may only be a connection that the broker closed while idle.
                if failures == 2:
                    cause = self._broker.explain(error)
                    log.warning("No broker at %s (%s). Tasks wait.", self._broker.name, cause)
                self.send(start)
                if failures > 1:
                    with self._changed:
                        self._changed.wait_for(lambda: self._closed, RETRY_S)
            else:
                if failures > 1:
                    log.info("The broker at %s takes tasks again", self._broker.name)
                failures = 0
        self._disconnect()

    def _next(self) -> Start | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            return None if self._closed else self._waiting.pop(next(iter(self._waiting)))

    def _publish(self, start: Start) -> None:
        if self._connection is None:
            self._connection = self._broker.connect()
        self._broker.app.send_task(
            TASK,
            [msgspec.to_builtins(start)],
            queue=queue_name(start.queue),
            connection=self._connection,
            argsrepr=f"{start.key.dag_id}.{start.key.task_id}",
            ignore_result=True,
        )

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.collect()
