import asyncio
from contextlib import suppress

from turbofan.protocol import channel as wire
from turbofan.protocol import link
from turbofan.protocol.work import Request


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
