import asyncio
from contextlib import suppress

import pytest

from turbofan.protocol import channel as wire
from turbofan.protocol import link
from turbofan.protocol.work import Claim, Draining, Gone, Request


def test_a_frame_that_takes_longer_than_the_silence_limit_gets_through(monkeypatch):
    monkeypatch.setattr(link, "SILENCE_S", 0.8)
    monkeypatch.setattr(link, "HEARTBEAT_S", 0.01)

    async def slow_line(reader, writer):
        channel = wire.TcpChannel(reader, writer)
        with suppress(ConnectionError, asyncio.CancelledError):
            await channel.receive()
            while frame := wire.decode(await channel.receive()):
                is_large = frame.kind == "Request"
                await asyncio.sleep(1.5 * is_large)
                channel.send(wire.encode_reply(frame.id, {"arrived": True} if is_large else None))
        channel.close()

    async def main():
        async with await asyncio.start_server(slow_line, "127.0.0.1", 0) as server:
            line = link.Link(lambda: wire.TcpChannel.connect(*server.sockets[0].getsockname(), "t"))
            running = asyncio.create_task(line.run())
            reply = await asyncio.wait_for(line.call(Request(None, {})), 60)
            running.cancel()
            return reply

    assert asyncio.run(main()) == {"arrived": True}


class Line:
    """A connection whose scheduler answers only the opening message."""

    def __init__(self):
        self.kinds = []

    def send(self, frame):
        self.kinds.append(wire.decode(frame).kind)

    async def receive(self):
        if self.kinds != ["Heartbeat"]:
            await asyncio.Future()
        self.kinds.clear()
        return wire.encode_reply(0, None)

    def close(self):
        pass


def with_link(scenario):
    async def main():
        line = Line()
        ours = link.Link(lambda: asyncio.sleep(0, line))
        running = asyncio.create_task(ours.run())
        await ours.connected.wait()
        await asyncio.wait_for(scenario(ours, line), 60)
        running.cancel()

    asyncio.run(main())


def test_a_message_that_may_wait_leaves_with_the_next_that_may_not_and_in_order():
    async def scenario(ours, line):
        ours.post(Draining(), lazy=True)
        assert line.kinds == []
        ours.post(Gone("a"))
        assert line.kinds == ["Draining", "Gone"]
        ours.is_busy = lambda: True
        ours.post(Claim("b"))
        assert len(line.kinds) == 2
        ours.post(Request("c", {}))
        assert line.kinds[2:] == ["Claim", "Request"]

    with_link(scenario)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_message_that_waits_in_vain_leaves_alone(monkeypatch, lazy):
    monkeypatch.setattr(link, "HEARTBEAT_S", 3600)

    async def scenario(ours, line):
        ours.is_busy = lambda: True
        ours.post(Gone("a"), lazy=lazy)
        while line.kinds != ["Gone"]:
            await asyncio.sleep(0.005)

    with_link(scenario)
