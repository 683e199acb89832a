"""Sending one command to a scheduler, from code that may block."""

import socket
from typing import BinaryIO, TypeVar

import msgspec

from turbofan.protocol import channel as wire
from turbofan.protocol.messages import Call
from turbofan.protocol.work import Heartbeat

R = TypeVar("R")

CONNECT_TIMEOUT_S = 3
REPLY_TIMEOUT_S = 300.0


def call(host: str, port: int, token: str, command: Call[R]) -> R:
    """Raises `OSError` only if it is safe to send the command again."""
    frame = wire.encode_message(1, command)
    with (
        socket.create_connection((host, port), CONNECT_TIMEOUT_S) as sock,
        sock.makefile("rb") as replies,
    ):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A frozen scheduler accepts connections too, so see first that this one answers.
        sock.sendall(wire.sized(token.encode()) + wire.sized(wire.encode_message(0, Heartbeat())))
        sock.settimeout(wire.SILENCE_S)
        _receive(replies)
        sock.settimeout(REPLY_TIMEOUT_S)
        try:
            sock.sendall(wire.sized(frame))
            reply = _receive(replies)
        except OSError:
            if command.repeatable:
                raise
            raise wire.unanswered() from None
    if reply.kind == wire.ERROR:
        raise reply.error()
    result: R = msgspec.msgpack.decode(reply.body, type=command.reply_type())
    return result


def _receive(replies: BinaryIO) -> wire.Frame:
    size = int.from_bytes(replies.read(4), "big")
    data = replies.read(size)
    if not size or len(data) < size:
        raise ConnectionError("it closed the connection")
    return wire.decode(data)
