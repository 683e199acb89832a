"""A worker: obeys the scheduler's orders with the processes of one machine."""

import asyncio
import functools
import logging
import resource
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from turbofan.core.spec import DagSource
from turbofan.errors import TurbofanError, Unavailable
from turbofan.protocol import work
from turbofan.protocol.dags import ParsedFile, ParseNow, Problem
from turbofan.protocol.link import Link
from turbofan.protocol.messages import Order
from turbofan.protocol.secrets import LookUp
from turbofan.protocol.telemetry import Measurements
from turbofan.settings import Settings
from turbofan.worker.attempts.runner import AttemptRunner
from turbofan.worker.attempts.shared import SharedParts
from turbofan.worker.bundles.bundles import Bundles
from turbofan.worker.guest import GuestHosts, GuestZygote
from turbofan.worker.logs.sink import Logs
from turbofan.worker.parses.hosts import Hosts, Parse
from turbofan.worker.parses.inputs import ParseInputs
from turbofan.worker.planner import Planner
from turbofan.worker.process.load import Load
from turbofan.worker.process.zygote import Zygote
from turbofan.worker.secret_lookups import SecretLookups
from turbofan.worker.telemetry import TelemetryRelay
from turbofan.worker.terminal import Terminal
from turbofan.worker.triggers import TriggerSupervisor
from turbofan.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

GOODBYE_WAIT_S = 5
"""How long a stopping worker waits for a scheduler to hear of it."""
WANTED_DESCRIPTORS = 65_536
DRAINING = "its worker is stopping"
SIGNALLED = (
    "Something else sent SIGTERM to the processes that run tasks, so running tasks were ended with "
    "no time to finish. Signal only the main process. Under systemd, set KillMode=mixed."
)


class Worker:
    def __init__(
        self,
        settings: Settings,
        info: work.WorkerInfo,
        link: Link,
        zygote: Zygote,
        on_changes: Callable[[work.Changes], None] | None = None,
        terminal: Terminal | None = None,
    ) -> None:
        self.info = info
        self.logs = Logs(settings, info, link)
        self.bundles = Bundles(settings, zygote, link)
        self._link = link
        self._zygote = zygote
        self._on_changes = on_changes
        self.on_parse_now: Callable[[ParseNow], None] = lambda order: None
        self._telemetry = TelemetryRelay(zygote, link)
        self._triggers = TriggerSupervisor(settings, link, zygote, self.bundles, self.logs)
        self._planner = Planner(zygote)
        self._lookups = SecretLookups(zygote)
        self._hosts = (
            GuestHosts(info, link, zygote, self.bundles, settings)
            if isinstance(zygote, GuestZygote)
            else Hosts(info, link, zygote, self.bundles, settings)
        )
        self._shared = SharedParts(
            link,
            self._hosts,
            self.bundles,
            self.logs,
            is_remote=info.kind == "remote",
            kill_grace_s=settings.number("TURBOFAN_KILL_GRACE_S", 5),
            overtime_s=settings.airflow.number("core", "task_success_overtime", 20),
            callback_timeout_s=settings.airflow.number(
                "dag_processor", "dag_file_processor_timeout", 50
            ),
            watchdog=Watchdog(settings, info, link, zygote),
            terminal=terminal,
            load=Load(),
        )
        link.is_busy = self._shared.load.fills_cores
        self._attempts: dict[str, AttemptRunner] = {}
        self._running: set[asyncio.Future[None]] = set()
        self._unacknowledged: set[str] = set()
        self._background: set[asyncio.Task[None]] = set()
        self._triggering: asyncio.Task[None] | None = None
        self._draining = False
        _raise_descriptor_limit()

    async def run(self) -> None:
        """Work until cancelled, which kills every task."""
        self._triggering = asyncio.create_task(self._triggers.run())
        jobs = [
            self._link.run(self),
            self.bundles.run(),
            self._keep_warm(),
            self._telemetry.run(),
            self._shared.watchdog.keep(),
        ]
        tasks = {self._triggering, *map(asyncio.create_task, jobs)}
        try:
            while True:
                done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    if not task.cancelled():
                        task.result()
        finally:
            tasks |= self._background
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._hosts.close()
            self._lookups.close()
            await self._planner.close()
            await self._telemetry.close()

    def hello(self) -> work.Hello:
        held = (*self._attempts, *self._unacknowledged)
        return work.Hello(self.info, held, self._triggers.ids, self._draining)

    def obey(self, order: Order) -> None:
        match order:
            case work.Start() | work.RunCallback():
                self.start(order)
            case work.Kill(attempt, cause) if attempt in self._attempts:
                self._attempts[attempt].kill(cause)
            case work.Kill(attempt, cause) if attempt not in self._unacknowledged:
                self._report_gone(attempt, cause)
            case work.StartTrigger():
                self._triggers.start(order)
            case work.StopTrigger():
                self._triggers.stop(order)
            case work.Plan():
                self._do(self._plan(order))
            case LookUp():
                self._do(self._look_up(order))
            case Measurements():
                self._telemetry.add(order)
            case ParseNow():
                self.on_parse_now(order)
            case work.Changes() if self._on_changes:
                self._on_changes(order)

    def start(self, order: work.Start | work.RunCallback) -> asyncio.Future[None]:
        """The future is done when the attempt is gone, or at once if it is already held."""
        attempt = AttemptRunner(self._shared, order)
        gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if attempt.id in self._attempts or attempt.id in self._unacknowledged:
            gone.set_result(None)
            return gone
        if self._draining and isinstance(order, work.Start):
            attempt.kill(DRAINING)
        self._attempts[attempt.id] = attempt
        task = self._do(self._run_attempt(attempt))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return asyncio.shield(task)

    async def parse(self, source: DagSource, *, keep: bool = False) -> Parse:
        """Describe a DAG file. What is wrong with the file comes back among its problems."""
        with self.bundles.in_use(source):
            try:
                root = await self.bundles.prepare(source)
            except TurbofanError as error:
                file = ParsedFile(source, problems=(Problem(str(error)),))
                return Parse(file, ParseInputs(unchecked="its bundle failed"), failure=str(error))
            return await self._hosts.parse(source, root, keep=keep)

    async def drain(self, grace_s: float) -> None:
        """Start nothing new, and wait this long at most for what is running."""
        self._refuse_new_work()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                await self._all_gone()

    async def stop(self, cause: str) -> None:
        """Kill every task, and tell the scheduler. `run` must still be going."""
        self._refuse_new_work()
        if unfinished := sum(attempt.is_claimed for attempt in self._attempts.values()):
            log.info("Ending the tasks that are still running: %d", unfinished)
        while self._running:
            for attempt in self._attempts.values():
                attempt.kill(cause)
            if not (await asyncio.wait(self._running, timeout=self._shared.kill_grace_s + 1))[0]:
                break
        if self._triggering:
            self._triggering.cancel()
            await asyncio.wait([self._triggering])
        self._hosts.close()
        # A scheduler that cannot be told finds out by the lease, or by this process's death.
        if not self._running:
            with suppress(TimeoutError, TurbofanError):
                async with asyncio.timeout(GOODBYE_WAIT_S):
                    await self._link.call(work.Goodbye())

    def _refuse_new_work(self) -> None:
        if self._draining:
            return
        self._draining = True
        self._link.post(work.Draining())
        for attempt in self._attempts.values():
            if attempt.is_task and not attempt.is_claimed:
                attempt.kill(DRAINING)

    async def _all_gone(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def _run_attempt(self, attempt: AttemptRunner) -> None:
        cause = await attempt.run()
        del self._attempts[attempt.id]
        self._report_gone(attempt.id, cause, attempt.is_returned)

    def _report_gone(self, attempt: str, cause: str, is_returned: bool = False) -> None:
        self._unacknowledged.add(attempt)
        forget = functools.partial(self._unacknowledged.discard, attempt)
        # If attempts are waiting here, one will soon send a claim, and this report can be committed
        # with it. Freeing the slots sooner would only make more attempts wait.
        has_backlog = any(not other.is_claimed for other in reversed(self._attempts.values()))
        self._link.post(work.Gone(attempt, cause, is_returned), lazy=has_backlog, on_ack=forget)

    async def _plan(self, order: work.Plan) -> None:
        self._link.post(await self._planner.plan(order))

    async def _look_up(self, order: LookUp) -> None:
        self._link.post(await self._lookups.look_up(order))

    def _do(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def _keep_warm(self) -> None:
        """Have a zygote and a host ready, also after the zygote has died."""
        try:
            while True:
                await self._hosts.fork_ahead()
                if await (await self._zygote.process()).wait() == -signal.SIGTERM:
                    log.warning(SIGNALLED)
        except Unavailable as error:
            # Each parse and attempt tries again, and reports the cause to its own user.
            log.debug("%s", error)


def _raise_descriptor_limit() -> None:
    """A running task takes seven descriptors here, and the usual limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
