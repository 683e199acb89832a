"""The main process of `turbofan serve`. It schedules, and keeps its two children running."""

import asyncio
import logging
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from turbofan import __version__
from turbofan.errors import Invalid, Unavailable
from turbofan.procs.pulses import BEAT_S, Pulse, Pulses, hang_timeout_s
from turbofan.service.children import Child, log_to_stderr
from turbofan.service.news import News
from turbofan.settings import Settings

log = logging.getLogger(__name__)


def serve(settings: Settings, dags: Path | None, host: str, port: int) -> int:
    if dags is not None and not dags.is_dir():
        raise Invalid(f"The DAG folder {dags} does not exist, or is not a folder.")
    log_to_stderr(settings)
    with _listen(host, port) as listener:
        return asyncio.run(_serve(settings, dags, listener))


async def _serve(settings: Settings, dags: Path | None, listener: socket.socket) -> int:
    grace_s = settings.number("TURBOFAN_SHUTDOWN_GRACE_S", 30)
    timeout_s, pulses = hang_timeout_s(settings), Pulses.create()
    threading.Thread(target=_keep_beating, args=[pulses], name="pulse", daemon=True).start()
    folders, socket_fd = [str(dags.absolute())] if dags else [], listener.fileno()
    worker = Child("worker", "turbofan.service.agent", pulses, Pulse.WORKER, folders)
    web = Child(
        "web server", "turbofan.service.web", pulses, Pulse.WEB, [str(socket_fd)], [socket_fd]
    )
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    try:
        # The children import while this process does.
        await worker.start()
        await web.start()
        scheduling = asyncio.create_task(_schedule(settings, worker, web, listener))
        keepers = [asyncio.create_task(child.keep_running(timeout_s)) for child in (worker, web)]
        asked = asyncio.create_task(signals.get())
        done, _ = await asyncio.wait(
            [scheduling, asked, *keepers], return_when=asyncio.FIRST_COMPLETED
        )
        for keeper in keepers:
            keeper.cancel()
        if asked in done:
            pulses.beat(Pulse.STOPPING)
            await _drain(worker, grace_s, signals)
        else:
            done.pop().result()
        scheduling.cancel()
        await asyncio.wait([scheduling])
        return 0 if asked in done else 2
    finally:
        await asyncio.gather(worker.stop(), web.stop())


def _keep_beating(pulses: Pulses) -> None:
    while True:
        pulses.beat(Pulse.SCHEDULER)
        time.sleep(BEAT_S)


async def _drain(worker: Child, grace_s: float, signals: asyncio.Queue[int]) -> None:
    log.info("Stopping. Running tasks have %.0f s to finish; a second signal ends them.", grace_s)
    worker.tell(News(stop_within_s=grace_s))
    ended = asyncio.create_task(worker.wait())
    again = asyncio.create_task(signals.get())
    await asyncio.wait([ended, again], timeout=grace_s, return_when=asyncio.FIRST_COMPLETED)
    await worker.stop()
    again.cancel()


async def _schedule(settings: Settings, worker: Child, web: Child, listener: socket.socket) -> None:
    from turbofan.executors.base import Executor
    from turbofan.operations.sign_in_rules import SignInRules
    from turbofan.scheduler.leadership import Candidate
    from turbofan.service.sweeper import Sweeper
    from turbofan.service.uploader import Uploader
    from turbofan.store.access import users
    from turbofan.store.cluster.lease import Holder
    from turbofan.store.database import Database

    def on_holder(holder: Holder | None, is_leading: bool) -> None:
        news = News((holder.host, holder.port, holder.token) if holder else None, is_leading)
        if news != worker.last_news and holder and (is_leading or holder.serving):
            log.info(
                "Scheduling" if is_leading else f"Standing by for {holder.process.hostname}",
            )
        worker.tell(news)
        (leading.set if is_leading else leading.clear)()

    sign_in = SignInRules.load(settings)
    database = Database(settings)
    leading = threading.Event()
    sweeper, uploader = Sweeper(database, leading), Uploader(database, leading)
    executor: Executor | None = None
    if settings.executor == "celery":
        from turbofan.executors.publisher import Publisher

        executor = Publisher(settings)
    try:
        candidate = Candidate(database, executor=executor, on_holder=on_holder)
        generated = users.ensure_admin(database) if sign_in.takes_passwords else None
        web.tell(News())
        host, port = listener.getsockname()[:2]
        host = f"[{host}]" if ":" in host else host
        print(f"Turbofan {__version__} serves http://{host}:{port}", flush=True)
        if generated:
            # Output that is not a terminal is likely to be kept in a journal.
            shown = f" {generated.password}, which is kept" if sys.stdout.isatty() else ""
            print(f"Log in as admin with the password{shown} in {generated.file}", flush=True)
        await candidate.run()
    finally:
        sweeper.close()
        uploader.close()
        if executor:
            executor.close()
        database.close()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=512)
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
