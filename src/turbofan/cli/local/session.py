"""A scheduler, if there is none, and a worker that live as long as one command."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from turbofan.cli import options
from turbofan.cli.local.launch import Launch, stop_signals
from turbofan.core.spec import DagSource
from turbofan.errors import TurbofanError
from turbofan.processor.parses import parse_width
from turbofan.procs.identity import ProcessId
from turbofan.protocol.commands import AwaitOwnRuns, AwaitRun, MarkRun, TriggerRun
from turbofan.protocol.dags import ParsedFile
from turbofan.protocol.link import Link
from turbofan.protocol.messages import Author
from turbofan.protocol.work import Changes, WorkerInfo
from turbofan.scheduler.leadership import Candidate
from turbofan.store.database import Database
from turbofan.store.queries.runs import RUNS, RunRecord
from turbofan.worker.guest import GuestZygote
from turbofan.worker.planner import StandalonePlanner
from turbofan.worker.terminal import Terminal
from turbofan.worker.worker import Worker

R = TypeVar("R")
Work = Callable[[], Coroutine[Any, Any, R]]

CANCEL_S = 5
"""How long the scheduler gets to record an interruption before the tasks are killed anyway."""


class Session:
    def __init__(
        self,
        launch: Launch,
        on_changes: Callable[[Changes], None] | None = None,
        terminal: Terminal | None = None,
    ) -> None:
        self.settings = launch.settings
        self.database = Database(launch.settings)
        process = ProcessId.of(only_machine=not self.settings.uses_postgres)
        has_guest = isinstance(launch.zygote, GuestZygote)
        self.info = WorkerInfo(uuid.uuid4().hex, "run", process, has_guest=has_guest)
        self.author = Author(options.user(), "cli")
        self.own_run: tuple[str, str] | None = None
        """The DAG and id of the run that this session triggered."""
        self.interrupted = False
        self._launch = launch
        self._candidate = Candidate(self.database, new_planner=StandalonePlanner)
        self.link = Link(self._candidate.dial)
        self.worker = Worker(
            self.settings, self.info, self.link, launch.zygote, on_changes, terminal
        )

    def run(self, work: Work[R]) -> R | None:
        """Do the work, or as much as a signal allows. No process is left either way."""
        logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")
        return asyncio.run(self._supervise(work))

    def complete(self, work: Work[R]) -> R:
        """Like `run`, for work of which a part is of no use."""
        result = self.run(work)
        if result is None:
            raise KeyboardInterrupt
        return result

    async def parse(self, sources: list[DagSource], *, keep: bool = False) -> list[ParsedFile]:
        """A few at a time, or heavy files would push each other over the parse timeout."""
        room = asyncio.Semaphore(parse_width(self.settings))

        async def parse(source: DagSource) -> ParsedFile:
            async with room:
                return (await self.worker.parse(source, keep=keep)).file

        return await asyncio.gather(*map(parse, sources))

    async def trigger(self, command: TriggerRun) -> str:
        fresh = replace(command, fresh_after=self._launch.started_at, author=self.author)
        run_id = await self.link.call(fresh)
        self.own_run = (command.dag_id, run_id)
        return run_id

    async def finish(self) -> None:
        """Wait for the run, the runs that it triggers, and their callbacks."""
        if self.own_run:
            await self.link.call(AwaitRun(*self.own_run))
        await self.link.call(AwaitOwnRuns())

    def unfinished_runs(self) -> list[RunRecord]:
        with self.database.read() as connection:
            return RUNS.where(owner=self.info.id, state=["queued", "running"]).fetch(connection)

    async def _supervise(self, work: Work[R]) -> R | None:
        services = [
            asyncio.create_task(self.worker.run()),
            asyncio.create_task(self._candidate.run()),
        ]
        job = asyncio.create_task(work())
        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, job)
        try:
            done, _ = await asyncio.wait([job, *services], return_when=asyncio.FIRST_COMPLETED)
            await _cancel(job)
            if self.interrupted:
                await self._cancel_run()
            await self.worker.stop("turbofan run was stopped")
            for task in done:
                if not task.cancelled():
                    task.result()
            return None if job.cancelled() else job.result()
        finally:
            for service in services:
                await _cancel(service)
            await self._launch.close()

    def _interrupt(self, job: asyncio.Task[Any]) -> None:
        if not self.interrupted and job.cancel():
            self.interrupted = True

    async def _cancel_run(self) -> None:
        with suppress(TurbofanError, TimeoutError):
            async with asyncio.timeout(CANCEL_S):
                for run in self.unfinished_runs():
                    await self.link.call(
                        MarkRun(run.dag_id, run.run_id, "failed", author=self.author)
                    )


async def _cancel(task: asyncio.Task[Any]) -> None:
    task.cancel()
    await asyncio.wait([task])
