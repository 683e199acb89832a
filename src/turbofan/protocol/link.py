"""A connection to whichever scheduler holds the lease, kept up across fail-overs."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Protocol, TypeVar

import msgspec

from turbofan import clock
from turbofan.errors import Stale
from turbofan.protocol import channel as wire
from turbofan.protocol.channel import SILENCE_S, Channel
from turbofan.protocol.messages import Call, Order, Repeatable
from turbofan.protocol.work import Heartbeat, Hello, Request

log = logging.getLogger(__name__)

R = TypeVar("R")

HEARTBEAT_S = 3.0
LONGEST_PATIENCE_S = 128.0
REDIAL_S = (0.01, 0.05, 0.1, 0.25, 0.5)

LAZY_S = 0.025
"""How long a lazy message waits for another to travel with. The scheduler waits as long again."""
BUSY_S = 0.01

_ANSWERS = (wire.REPLY, wire.ERROR)


class Peer(Protocol):
    """The worker's side of a link."""

    def hello(self) -> Hello:
        """What it is and holds right now. Called for each new connection."""

    def obey(self, order: Order) -> None:
        """Must not block."""


@dataclass(slots=True)
class _Pending:
    message: Call[Any]
    frame: bytes
    future: asyncio.Future[Any] | None
    on_ack: Callable[[], None] | None = None
    sent: bool = False


class Link:
    """Messages arrive in the order in which they were given, and at least once."""

    def __init__(self, dial: Callable[[], Awaitable[Channel]]) -> None:
        self._dial = dial
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._channel: Channel | None = None
        self._heard_at = time.monotonic()
        self._patience_s = SILENCE_S
        self.confirmed_at = time.monotonic()
        """When the last answered heartbeat was sent. The worker's lease counts from here."""
        self.skew = timedelta()
        """Add this to a time in an order to read it on this machine's clock. It errs late."""
        self.connected = asyncio.Event()
        self.is_busy: Callable[[], bool] = lambda: False
        """Whether every core here has other work. Then a reply is of no use yet, so messages wait
        up to `BUSY_S` for more, which share their wake-up of the scheduler and its commit."""
        self._held: list[_Pending] = []
        self._release: asyncio.TimerHandle | None = None

    async def call(self, message: Call[R]) -> R:
        """Wait for the reply, through any number of fail-overs if the message is repeatable."""
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._submit(message, future, lazy=False)
        return await future

    def post(
        self,
        message: Repeatable[Any],
        *,
        lazy: bool = False,
        on_ack: Callable[[], None] | None = None,
    ) -> None:
        """Send without waiting. A lazy message rides with the next commit, within 50 ms."""
        self._submit(message, None, lazy=lazy, on_ack=on_ack)

    async def run(self, peer: Peer | None = None) -> None:
        """Keep the link up until cancelled. Ends with any `TurbofanError` that `dial` raises."""
        failures = 0
        while True:
            try:
                channel = await self._dial()
                try:
                    await self._converse(channel, peer)
                finally:
                    channel.close()
            except OSError as error:
                log.debug("No scheduler: %s", error)
            failures = 0 if self.connected.is_set() else failures + 1
            self._disconnect()
            await asyncio.sleep(REDIAL_S[min(failures, len(REDIAL_S) - 1)])

    def _submit(
        self,
        message: Call[Any],
        future: asyncio.Future[Any] | None,
        *,
        lazy: bool,
        on_ack: Callable[[], None] | None = None,
    ) -> None:
        id = next(self._ids)
        pending = _Pending(message, wire.encode_message(id, message, lazy=lazy), future, on_ack)
        self._pending[id] = pending
        if not self._channel:
            return
        self._held.append(pending)
        if lazy:
            self._release_within(LAZY_S)
        elif not isinstance(message, Request) and self.is_busy():
            self._release_within(BUSY_S)
        else:
            self._send_held()

    def _release_within(self, delay_s: float) -> None:
        loop = asyncio.get_running_loop()
        at = loop.time() + delay_s
        if self._release and self._release.when() <= at:
            return
        if self._release:
            self._release.cancel()
        self._release = loop.call_at(at, self._send_held)

    def _send_held(self) -> None:
        """Without a connection this only forgets them. The next one sends all that is pending."""
        if self._release:
            self._release.cancel()
        held, self._held, self._release = self._held, [], None
        if self._channel:
            for pending in held:
                self._send(self._channel, pending)

    @staticmethod
    def _send(channel: Channel, pending: _Pending) -> None:
        pending.sent = True
        channel.send(pending.frame)

    async def _converse(self, channel: Channel, peer: Peer | None) -> None:
        asked_at = time.monotonic()
        channel.send(wire.encode_message(0, peer.hello() if peer else Heartbeat()))
        early: list[wire.Frame] = []
        async with asyncio.timeout(SILENCE_S):
            while (frame := wire.decode(await channel.receive())).kind not in _ANSWERS:
                early.append(frame)
        if frame.kind == wire.ERROR:
            raise frame.error()
        if peer:
            self.skew = clock.now() - _decoder(Hello).decode(frame.body).now
        self.confirmed_at = self._heard_at = asked_at
        self._channel = channel
        self.connected.set()
        for pending in self._pending.values():
            self._send(channel, pending)
        beating = asyncio.create_task(self._beat(channel))
        try:
            while True:
                frame = early.pop(0) if early else wire.decode(await channel.receive())
                self._heard_at = time.monotonic()
                if frame.kind in _ANSWERS:
                    self._settle(frame)
                elif peer and isinstance(order := frame.message(), Order):
                    peer.obey(order)
        finally:
            beating.cancel()

    async def _beat(self, channel: Channel) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            asked_at = time.monotonic()
            reply = asyncio.ensure_future(self.call(Heartbeat()))
            try:
                while not (await asyncio.wait([reply], timeout=1))[0]:
                    if time.monotonic() - self._heard_at > self._patience_s:
                        # A large frame on a slow network also looks like silence, so wait longer
                        # next time.
                        self._patience_s = min(2 * self._patience_s, LONGEST_PATIENCE_S)
                        channel.close()
                        return
            finally:
                reply.cancel()
            self.confirmed_at, self._patience_s = asked_at, SILENCE_S

    def _settle(self, frame: wire.Frame) -> None:
        pending = self._pending.pop(frame.id, None)
        if pending is None:
            return
        error = frame.error() if frame.kind == wire.ERROR else None
        if pending.future is None:
            if error and not isinstance(error, Stale):
                log.error("%s was refused: %s", type(pending.message).__name__, error)
            if pending.on_ack:
                pending.on_ack()
        elif pending.future.done():
            return
        elif error:
            pending.future.set_exception(error)
        else:
            pending.future.set_result(_decoder(type(pending.message)).decode(frame.body))

    def _disconnect(self) -> None:
        self._channel = None
        self._send_held()
        self.connected.clear()
        for id, pending in list(self._pending.items()):
            if pending.future is None:
                continue
            if pending.future.done():
                del self._pending[id]
            elif pending.sent and not pending.message.repeatable:
                del self._pending[id]
                pending.future.set_exception(wire.unanswered())


@cache
def _decoder(kind: type[Call[Any]]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind.reply_type())
