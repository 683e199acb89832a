"""A client that sends faster than the scheduler works, or that does not read."""

import asyncio
import socket

import pytest

from tests.support.stepped import Frames, SteppedScheduler
from turbofan.protocol import channel as wire
from turbofan.protocol.work import Heartbeat, Request
from turbofan.scheduler import loop
from turbofan.settings import Settings
from turbofan.store.database import Database


class Flood(Frames):
    def __init__(self, message):
        self.frame = wire.encode_message(1, message)

    async def receive(self):
        return self.frame


@pytest.mark.parametrize(
    ("message", "window"),
    [(Heartbeat(), loop.WINDOW_MESSAGES), (Request(None, {"x": "x" * 2**22}), 4)],
    ids=["many", "large"],
)
def test_a_flood_is_read_only_as_fast_as_it_is_handled(product, monkeypatch, message, window):
    stepped = SteppedScheduler(Database(Settings.load(product.env)), monkeypatch)
    stepped.settle()
    scheduler, flood = stepped.scheduler, Flood(message)

    async def main():
        conversation = asyncio.create_task(scheduler.converse(flood))
        for turn in range(1, 4):
            await asyncio.sleep(0)
            assert len(scheduler.state.inbox.items) == window + 1
            stepped.call(Heartbeat())
            assert len(flood) == turn * window
        conversation.cancel()

    asyncio.run(main())


def test_a_client_that_does_not_read_is_not_listened_to_and_then_cut_off(monkeypatch):
    monkeypatch.setattr(wire, "CONGESTED_BYTES", 2**20)
    monkeypatch.setattr(wire, "MAX_UNSENT_BYTES", 2**23)

    async def main():
        ours, theirs = socket.socketpair()
        with theirs:
            channel = wire.AcceptedChannel(*await asyncio.open_connection(sock=ours))
            theirs.sendall(wire.sized(b"one") + wire.sized(b"two"))
            assert await channel.receive() == b"one"
            channel.send(bytes(2**22))
            receiving = asyncio.create_task(channel.receive())
            await asyncio.sleep(0)
            assert not receiving.done()
            channel.send(bytes(2**23))
            with pytest.raises(ConnectionError):
                await asyncio.wait_for(receiving, 30)
                await asyncio.wait_for(channel.receive(), 30)

    asyncio.run(main())
