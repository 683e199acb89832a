"""The process that serves the API and the web UI."""

import asyncio
import gc
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType

import uvicorn

from turbofan.procs.pulses import BEAT_S, Pulse, Pulses
from turbofan.protocol.channel import MAX_FRAME_BYTES
from turbofan.service.app import create_app
from turbofan.settings import Settings
from turbofan.store.database import Database

SHUTDOWN_S = 2
"""How long a reply that is under way may take once the server is told to stop."""


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, pulses: Pulses) -> None:
        super().__init__(config)
        self._pulses = pulses
        self._wake: Callable[[], object] = lambda: None

    async def main_loop(self) -> None:
        # uvicorn's own loop looks for a signal ten times a second, which is all that an idle
        # server would spend its CPU on. The Date header still needs one tick a second.
        stopping = asyncio.Event()
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, stopping.set)
        while not await self.on_tick(0):
            self._pulses.beat(Pulse.WEB)
            with suppress(TimeoutError):
                async with asyncio.timeout(BEAT_S):
                    await stopping.wait()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        self._wake()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn waits for open replies, and the UI's event streams never end by themselves.
        self.config.app.state.feed.close()  # type: ignore[union-attr]
        await super().shutdown(sockets)


def run(settings: Settings, pulses: Pulses, sock: socket.socket) -> None:
    """Serve on a bound socket until SIGTERM or SIGINT."""
    database = Database(settings)
    config = uvicorn.Config(
        create_app(database, pulses),
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_S,
        ws_max_size=MAX_FRAME_BYTES,
        ws_per_message_deflate=False,
    )
    gc.freeze()
    try:
        _Server(config, pulses).run([sock])
    finally:
        database.close()
