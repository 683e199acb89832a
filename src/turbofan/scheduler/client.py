"""Sending a command to the scheduler from code that may block."""

import asyncio
import socket
import time
from typing import BinaryIO, TypeVar

import msgspec

from turbofan.errors import Unavailable
from turbofan.protocol import channel as wire
from turbofan.protocol.link import Link
from turbofan.protocol.messages import Call
from turbofan.protocol.work import Heartbeat
from turbofan.scheduler.dialing import CONNECT_TIMEOUT_S, find_holder
from turbofan.store.database import Database

R = TypeVar("R")

PATIENCE_S = 3.0
"""How long the API waits for a scheduler to be there."""
EMBEDDED_PATIENCE_S = 30.0
REPLY_TIMEOUT_S = 300.0


class Client:
    def __init__(self, database: Database, embed: bool = True) -> None:
        """With `embed`, a command that finds no scheduler is applied by one of its own."""
        self._database = database
        self._embed = embed

    def call(self, command: Call[R]) -> R:
        frame = wire.encode_message(1, command)
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                reply = self._exchange(command, frame)
                break
            except OSError as error:
                if self._embed:
                    return asyncio.run(self._call_embedded(command))
                if time.monotonic() > deadline:
                    raise Unavailable(f"The scheduler does not answer: {error}.") from None
                time.sleep(0.1)
        if reply.kind == wire.ERROR:
            raise reply.error()
        result: R = msgspec.msgpack.decode(reply.body, type=command.reply_type())
        return result

    def _exchange(self, command: Call[R], frame: bytes) -> wire.Frame:
        """Raises `OSError` only if it is safe to send the command again."""
        holder = find_holder(self._database)
        with (
            socket.create_connection((holder.host, holder.port), CONNECT_TIMEOUT_S) as sock,
            sock.makefile("rb") as replies,
        ):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # A frozen scheduler accepts connections too, so see first that this one answers.
            sock.sendall(
                wire.sized(holder.token.encode()) + wire.sized(wire.encode_message(0, Heartbeat()))
            )
            sock.settimeout(wire.SILENCE_S)
            _receive(replies)
            sock.settimeout(REPLY_TIMEOUT_S)
            try:
                sock.sendall(wire.sized(frame))
                return _receive(replies)
            except OSError:
                if command.repeatable:
                    raise
                raise wire.unanswered() from None

    async def _call_embedded(self, command: Call[R]) -> R:
        from turbofan.scheduler.leadership import Node

        node = Node(self._database)
        link = Link(node.dial)
        services = [asyncio.create_task(node.run()), asyncio.create_task(link.run())]

        async def call() -> R:
            try:
                await asyncio.wait_for(link.connected.wait(), EMBEDDED_PATIENCE_S)
            except TimeoutError:
                raise Unavailable(
                    "A scheduler holds the lease but cannot be reached from here. On another "
                    "machine than the server's, set TURBOFAN_SCHEDULER_HOST for the server."
                ) from None
            return await link.call(command)

        reply = asyncio.create_task(call())
        try:
            await asyncio.wait([reply, *services], return_when=asyncio.FIRST_COMPLETED)
            for service in services:
                if service.done():
                    service.result()
            return reply.result()
        finally:
            for task in (reply, *services):
                task.cancel()
            await asyncio.wait([reply, *services])


def _receive(replies: BinaryIO) -> wire.Frame:
    size = int.from_bytes(replies.read(4), "big")
    data = replies.read(size)
    if not size or len(data) < size:
        raise ConnectionError("it closed the connection")
    return wire.decode(data)
