"""One run, from a path on the disk to its last callback."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from turbofan.cli.local import INTERRUPTED, Launch
from turbofan.cli.local.dagfiles import DagFiles
from turbofan.cli.local.report import Report
from turbofan.cli.local.session import Session
from turbofan.cli.local.views import View
from turbofan.cli.local.watcher import Watcher
from turbofan.cli.output import warn
from turbofan.core.states import RunState
from turbofan.errors import NotFound
from turbofan.protocol.commands import PoolSettings, PutPools, TriggerRun
from turbofan.protocol.dags import OfferDags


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
    path: Path,
    trigger: TriggerRun,
    view: View,
    pools: tuple[PoolSettings, ...] = (),
) -> Ending:
    """An empty `trigger.dag_id` stands for the only DAG at the path."""
    watcher = Watcher(view)
    session = Session(launch, watcher.on_changes)

    async def work() -> None:
        files = await DagFiles.parse(path, launch.settings, session.worker)
        spec = files.choose(trigger.dag_id or None)
        for problem in files.problems():
            warn(f"Warning: {problem.splitlines()[0]}")
        offered = files.unambiguous()
        watcher.expect(offered, trigger.only_task)
        await session.link.call(OfferDags(offered))
        if pools:
            await session.link.call(PutPools(pools, if_exists="resize"))
        watcher.open(spec.dag_id, await session.trigger(replace(trigger, dag_id=spec.dag_id)))
        watching = asyncio.create_task(watcher.watch(session))
        try:
            await session.finish()
        finally:
            watching.cancel()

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
