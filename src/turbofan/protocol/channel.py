"""Frames on a connection: a 4-byte length, then msgpack."""

import asyncio
import logging
import socket
from typing import Any, Protocol

import msgspec
from msgspec import Raw, Struct

from turbofan import errors
from turbofan.protocol.messages import REGISTRY, Message

log = logging.getLogger(__name__)

MAX_FRAME_BYTES = 256 * 1024 * 1024
CONGESTED_BYTES = 16 * 1024 * 1024
MAX_UNSENT_BYTES = 4 * MAX_FRAME_BYTES
SILENCE_S = 8.0
"""A scheduler that is silent for this long may be frozen, so the lease is looked up again."""
REPLY = ""
ERROR = "!"


class Frame(Struct, array_like=True):
    id: int
    kind: str
    """A message's class name, `REPLY` or `ERROR`."""
    body: Raw
    lazy: bool = False
    """Nobody waits for the reply, so the message needs no commit of its own."""

    def message(self) -> Message:
        if self.kind not in REGISTRY:
            raise errors.Invalid(f"Unknown message {self.kind!r}. Run one release everywhere.")
        try:
            return msgspec.msgpack.decode(self.body, type=REGISTRY[self.kind])
        except msgspec.ValidationError as error:
            raise errors.Invalid(f"Malformed {self.kind}: {error}") from None

    def error(self) -> errors.TurbofanError:
        name, text, field = msgspec.msgpack.decode(self.body, type=tuple[str, str, str | None])
        kind: type[errors.TurbofanError] = getattr(errors, name, errors.TurbofanError)
        return kind(text, field)


_encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Frame).decode


def encode_message(id: int, message: Message, *, lazy: bool = False) -> bytes:
    name = type(message).__name__
    try:
        data = _encode((id, name, message, lazy))
    except (OverflowError, UnicodeEncodeError) as error:
        raise errors.Invalid(f"A value in this {name} cannot be sent: {error}") from None
    if len(data) > MAX_FRAME_BYTES:
        raise errors.Invalid(f"This {name} has {len(data):,} bytes, over {MAX_FRAME_BYTES:,}.")
    return data


def encode_reply(id: int, value: Any) -> bytes:
    data = _encode((id, REPLY, value))
    if len(data) > MAX_FRAME_BYTES:
        text = f"The reply has {len(data):,} bytes, over {MAX_FRAME_BYTES:,}. Read it in parts."
        return encode_error(id, errors.Invalid(text))
    return data


def encode_error(id: int, error: errors.TurbofanError) -> bytes:
    return _encode((id, ERROR, (type(error).__name__, str(error), error.field)))


def unanswered() -> errors.Unavailable:
    return errors.Unavailable(
        "The scheduler stopped before it answered. "
        "Check whether the change was made before you try again."
    )


def sized(frame: bytes) -> bytes:
    return len(frame).to_bytes(4, "big") + frame


class Channel(Protocol):
    """An ordered, two-way connection."""

    def send(self, frame: bytes) -> None:
        """Never blocks or raises. A broken connection shows in `receive`."""

    async def receive(self) -> bytes:
        """Raises `ConnectionError` when the connection has ended."""

    def close(self) -> None: ...


class TcpChannel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._loop = asyncio.get_running_loop()
        self._reader = reader
        self._writer = writer
        self._unsent: list[bytes] = []
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    @classmethod
    async def connect(cls, host: str, port: int, token: str) -> "TcpChannel":
        channel = cls(*await asyncio.open_connection(host, port, limit=2**20))
        channel.send(token.encode())
        return channel

    def send(self, frame: bytes) -> None:
        """The frames of one pass of the event loop leave together, in one system call."""
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent += len(frame).to_bytes(4, "big"), frame

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent and not self._writer.is_closing():
            self._writer.write(b"".join(unsent))

    async def drain(self) -> None:
        """Wait while much of what was sent has not left this process."""
        self._flush()
        try:
            await self._writer.drain()
        except OSError as error:
            raise ConnectionError(str(error)) from None

    async def receive(self, limit: int = MAX_FRAME_BYTES) -> bytes:
        try:
            size = int.from_bytes(await self._reader.readexactly(4), "big")
            if size > limit:
                raise ConnectionError(f"a frame of {size:,} bytes is too large")
            return await self._reader.readexactly(size)
        except (asyncio.IncompleteReadError, OSError) as error:
            raise ConnectionError(str(error)) from None

    def close(self) -> None:
        self._flush()
        self._writer.close()


class AcceptedChannel(TcpChannel):
    """The scheduler's end, where a peer that does not read must not fill the memory.

    Such a peer is first not listened to, and at last cut off. It loses nothing by that, since a
    link sends again what was not answered.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        self._transport = writer.transport
        self._transport.set_write_buffer_limits(CONGESTED_BYTES)

    def _flush(self) -> None:
        super()._flush()
        if self._transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            peer = self._transport.get_extra_info("peername")
            log.warning("The client at %s does not read its replies, so it is cut off", peer)
            self._transport.abort()

    async def receive(self, limit: int = MAX_FRAME_BYTES) -> bytes:
        if self._unsent or self._transport.get_write_buffer_size():
            await self.drain()
        return await super().receive(limit)

    def close(self) -> None:
        self._flush()
        # A normal close keeps the unsent data until the peer reads it, which it may never do.
        if self._transport.get_write_buffer_size() > CONGESTED_BYTES:
            self._transport.abort()
        super().close()
