"""One run, from a path on the disk to its last callback."""

import asyncio
import os
import re
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from turbofan import clock
from turbofan.cli.local import prompts
from turbofan.cli.local.dagfiles import DagFiles, DagOrigin, require_task
from turbofan.cli.local.launch import INTERRUPTED, Launch
from turbofan.cli.local.report import Report
from turbofan.cli.local.session import Session
from turbofan.cli.local.views import View
from turbofan.cli.local.watcher import RunFollower
from turbofan.cli.output import warn
from turbofan.core.spec import DEFAULT_POOL, TaskSpec
from turbofan.core.states import RunState
from turbofan.errors import NotFound
from turbofan.protocol.commands import PoolSettings, PutPools, TriggerRun
from turbofan.protocol.dags import OfferDags, ParsedFile
from turbofan.worker.terminal import Terminal


@dataclass(frozen=True)
class Ending:
    reports: list[Report]
    """Of the run itself, and then of those that it triggered. Empty if it never began."""
    interrupted: bool

    @property
    def status(self) -> int:
        if self.interrupted:
            return INTERRUPTED
        return 0 if self.reports[0].run.state is RunState.SUCCESS else 1


def execute(
    launch: Launch,
    origin: DagOrigin,
    trigger: TriggerRun,
    view: View,
    pools: tuple[PoolSettings, ...] = (),
    waived: re.Pattern[str] | None = None,
    dated_now: bool = False,
    has_terminal: bool = True,
) -> Ending:
    """An empty `trigger.dag_id` stands for the only DAG there.

    Tasks whose ids are `waived` succeed without running. With `dated_now`, the logical date is
    read after the parse, so that it is not before a `start_date=datetime.now()`. With
    `has_terminal`, a task's debugger reads this command's input.
    """
    watcher = RunFollower(view)
    terminal = Terminal(view.pause, view.resume) if has_terminal else None
    session = Session(launch, watcher.on_changes, terminal)

    async def work() -> None:
        files = await DagFiles.parse(origin, session)
        spec = files.choose(trigger.dag_id or None)
        if trigger.only_task:
            require_task(spec, trigger.only_task, trigger.only_map_index)
        for problem in files.problems():
            warn(f"Warning: {problem.splitlines()[0]}")
        offered = files.unambiguous()
        if waived:
            offered = tuple(waive(file, spec.dag_id, waived) for file in offered)
        watcher.expect(offered, trigger.only_task)
        await session.link.call(OfferDags(offered))
        if pools:
            await session.link.call(PutPools(pools, if_exists="resize", author=session.author))
        date = clock.now() if dated_now else trigger.logical_date
        run_id = await session.trigger(replace(trigger, dag_id=spec.dag_id, logical_date=date))
        watcher.open(spec.dag_id, run_id)
        watching = [asyncio.create_task(watcher.watch(session))]
        if os.isatty(prompts.STDIN):
            watching.append(asyncio.create_task(prompts.ask_all(session, watcher, view)))
        try:
            await session.finish()
        finally:
            for task in watching:
                task.cancel()

    try:
        session.run(work)
    finally:
        with suppress(OSError):
            view.end()
    reports = []
    for dag_id, run_id in watcher.runs:
        try:
            reports.append(Report.read(session.database, dag_id, run_id))
        except NotFound:
            if not reports:
                raise
    return Ending(reports, session.interrupted)


def waive(file: ParsedFile, dag_id: str, pattern: re.Pattern[str]) -> ParsedFile:
    def emptied(task: TaskSpec) -> TaskSpec:
        if not pattern.fullmatch(task.task_id):
            return task
        task = replace(task, stream=None, start_trigger=None, outlets=())
        return replace(task, is_empty=True, pool=DEFAULT_POOL, pool_slots=1, further_pools={})

    dags = (
        replace(dag, tasks=tuple(map(emptied, dag.tasks)), is_altered=True)
        if dag.dag_id == dag_id
        else dag
        for dag in file.dags
    )
    return replace(file, dags=tuple(dags))
