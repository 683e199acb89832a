"""Passes the scheduler's measurements to the process that sends them. See `protocol.telemetry`."""

import asyncio
import logging
from contextlib import suppress

import msgspec

from turbofan.errors import TurbofanError
from turbofan.protocol.link import Link
from turbofan.protocol.telemetry import Measurements
from turbofan.worker.process.zygote import HelperProcess, Zygote

log = logging.getLogger(__name__)

MAX_WAITING = 10_000
RETRY_S = 30
FAREWELL_S = 3


class TelemetryRelay:
    def __init__(self, zygote: Zygote, link: Link) -> None:
        self._zygote = zygote
        self._link = link
        self._waiting: asyncio.Queue[Measurements] = asyncio.Queue(MAX_WAITING)
        self._child: HelperProcess | None = None
        self._is_dropping = False

    def add(self, measurements: Measurements) -> None:
        if not self._waiting.full():
            self._waiting.put_nowait(measurements)
        elif not self._is_dropping:
            self._is_dropping = True
            log.warning("Metrics and spans come faster than they can be sent. Some are dropped.")

    async def run(self) -> None:
        """Until cancelled. Without measurements it starts no process."""
        while True:
            batch = [await self._waiting.get()]
            batch += (self._waiting.get_nowait() for _ in range(self._waiting.qsize()))
            self._is_dropping = False
            try:
                self._child = self._child or await self._zygote.spawn(
                    "turbofan.bridge.helpers.telemetry:main", link=self._link
                )
                self._child.channel.send(msgspec.msgpack.encode(batch))
                await self._child.channel.receive()
            except (ConnectionError, TurbofanError) as error:
                log.warning("The process that sends metrics and spans failed: %s", error)
                await self.close()
                await asyncio.sleep(RETRY_S)

    async def close(self) -> None:
        """The process gets a moment to export what it has gathered."""
        if child := self._child:
            self._child = None
            child.channel.close()
            with suppress(TimeoutError):
                async with asyncio.timeout(FAREWELL_S):
                    await child.wait()
            child.kill()
