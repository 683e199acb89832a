"""A remote worker: the ordinary one, with Celery for its attempts and a server for the rest."""

import asyncio
import logging
import signal
import uuid
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from turbofan.errors import Invalid
from turbofan.executors.broker import Broker
from turbofan.executors.consumer import CeleryConsumer
from turbofan.procs.identity import ProcessId
from turbofan.protocol.link import Link
from turbofan.protocol.remote import TOKEN_SETTING, Servers, worker_token
from turbofan.protocol.work import Start, WorkerInfo
from turbofan.settings import Settings, configured_dialect
from turbofan.worker.bundles.bundles import configured
from turbofan.worker.process.zygote import Zygote
from turbofan.worker.worker import Worker

log = logging.getLogger(__name__)

MIN_LEASE_S = 15
"""A shorter lease would end tasks whenever two heartbeats were late."""


async def work(
    settings: Settings,
    urls: Sequence[str],
    queues: tuple[str, ...],
    concurrency: int,
    dags: Path | None,
) -> None:
    """Until a signal has come and the running tasks have finished; a second signal kills them."""
    if (token := worker_token(settings)) is None:
        raise Invalid(f"A worker joins with a token. Set {TOKEN_SETTING} to the servers' own.")
    lease_s = settings.number("TURBOFAN_WORKER_LEASE_S", 300)
    if lease_s < MIN_LEASE_S:
        raise Invalid(f"TURBOFAN_WORKER_LEASE_S must be at least {MIN_LEASE_S}, not {lease_s:g}.")
    grace_s = settings.number("TURBOFAN_SHUTDOWN_GRACE_S", 30)
    configured(settings)
    link, broker = Link(Servers(urls, token).dial), Broker(settings)
    dialect = configured_dialect(settings.environ) or 3
    info = WorkerInfo(str(uuid.uuid4()), "remote", ProcessId.of(), queues, lease_s, dialect)

    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)

    def start(order: Start) -> asyncio.Future[None]:
        if dags and order.source.root:
            order = replace(order, source=replace(order.source, root=str(dags)))
        return worker.start(order)

    async def consume() -> None:
        # A worker that cannot join must take no message.
        await link.connected.wait()
        await consumer.run()

    async def until_drained() -> None:
        signalled = asyncio.create_task(signals.get())
        await asyncio.wait([signalled, consuming], return_when=asyncio.FIRST_COMPLETED)
        signalled.cancel()
        consuming.cancel()
        log.info(
            "Stopping. Running tasks have %.0f s to finish; a second signal ends them.", grace_s
        )
        ends = [asyncio.create_task(worker.drain(grace_s)), asyncio.create_task(signals.get())]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        await worker.stop("its worker stopped")

    consumer = CeleryConsumer(broker, queues, concurrency, start)
    zygote = Zygote(settings)
    try:
        worker = Worker(settings, info, link, zygote)
        consuming = asyncio.create_task(consume())
        jobs = [asyncio.create_task(worker.run()), asyncio.create_task(until_drained())]
        done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
        for job in (consuming, *jobs):
            job.cancel()
        await asyncio.wait(jobs)
        done.pop().result()
    finally:
        await zygote.close()
        await consumer.close()
