"""The server's child that runs user code: its worker and the DAG processor, on one zygote."""

import asyncio
import signal
import sys
import uuid
from pathlib import Path

import msgspec

from turbofan.procs.pulses import Pulse, Pulses
from turbofan.service.children import run_as_child
from turbofan.service.news import News
from turbofan.settings import Settings
from turbofan.worker.process.zygote import Zygote

CONNECT_TIMEOUT_S = 3


class Briefing:
    """The latest news from the main process."""

    def __init__(self) -> None:
        self.scheduler: tuple[str, int, str] | None = None
        self.has_scheduler = asyncio.Event()
        self.leading = asyncio.Event()
        self.stop_within_s: asyncio.Queue[float] = asyncio.Queue()

    async def follow(self) -> None:
        """Returns when the main process wants no more of this one, or is dead."""
        reader = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), sys.stdin
        )
        async for line in reader:
            news = msgspec.json.decode(line, type=News)
            if news.stop_within_s is not None:
                self.stop_within_s.put_nowait(news.stop_within_s)
                continue
            self.scheduler = news.scheduler
            (self.has_scheduler.set if news.scheduler else self.has_scheduler.clear)()
            (self.leading.set if news.is_leading else self.leading.clear)()


async def work(settings: Settings, zygote: Zygote, pulses: Pulses, dags: Path | None) -> None:
    from turbofan.processor.processor import Processor
    from turbofan.procs.identity import ProcessId
    from turbofan.protocol.channel import TcpChannel
    from turbofan.protocol.link import Link
    from turbofan.protocol.work import WorkerInfo
    from turbofan.worker.worker import Worker

    briefing = Briefing()

    async def dial() -> TcpChannel:
        while briefing.scheduler is None:
            await briefing.has_scheduler.wait()
        return await asyncio.wait_for(TcpChannel.connect(*briefing.scheduler), CONNECT_TIMEOUT_S)

    async def drain() -> None:
        grace_s = await briefing.stop_within_s.get()
        processing.cancel()
        await worker.drain(grace_s)

    beating = asyncio.create_task(pulses.keep_beating(Pulse.WORKER))
    link = Link(dial)
    lease_s = settings.number("TURBOFAN_WORKER_LEASE_S", 300)
    process = ProcessId.of(only_machine=not settings.uses_postgres)
    info = WorkerInfo(str(uuid.uuid4()), "server", process, lease_s=lease_s)
    try:
        worker = Worker(settings, info, link, zygote)
        processor = Processor(settings, link, worker, zygote, dags)
        working = asyncio.create_task(worker.run())
        processing = asyncio.create_task(processor.run(briefing.leading))
        ends = {asyncio.create_task(briefing.follow()), asyncio.create_task(drain()), working}
        # A service manager may signal every process. The main one then says how to stop.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: None)
        done, _ = await asyncio.wait({*ends, processing}, return_when=asyncio.FIRST_COMPLETED)
        if processing.cancelled():
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        processing.cancel()
        if not working.done():
            await worker.stop("the server stopped")
        for task in ends:
            task.cancel()
        await asyncio.wait({*ends, processing})
        for task in done:
            task.result()
    finally:
        beating.cancel()
        await zygote.close()


def main(settings: Settings, pulses: Pulses) -> None:
    zygote = Zygote(settings)
    asyncio.run(work(settings, zygote, pulses, Path(sys.argv[1]) if sys.argv[1:] else None))


if __name__ == "__main__":
    run_as_child(main)
