"""The engine of a test's process: a scheduler and a worker. See `bridge.testing`.

With the number of a control socket, it serves that process until it hangs up. With no argument, it
reads one `DagTest`, runs it in processes of its own, and prints the run's id or why there is none.
"""

import asyncio
import re
import socket
import sys

import msgspec

from turbofan import clock
from turbofan.cli.local.execute import waive
from turbofan.cli.local.launch import Launch, launch
from turbofan.cli.local.session import Session
from turbofan.cli.local.views import LogView, PlainView, View
from turbofan.cli.local.watcher import RunFollower
from turbofan.errors import Invalid, TurbofanError
from turbofan.masking.masker import Masker
from turbofan.protocol.commands import (
    ClearTasks,
    DeleteRuns,
    MarkTasks,
    PoolSettings,
    PutPools,
    Selection,
    TriggerRun,
)
from turbofan.protocol.dags import OfferDags
from turbofan.protocol.testing import AdoptRun, DagTest, TaskTest
from turbofan.settings import Settings
from turbofan.store.queries.runs import RUNS
from turbofan.worker.guest import Guest, GuestZygote

POOL_SLOTS = 128
"""A test's store has none of the team's pools, so each that a DAG names is made this large."""


class _Engine:
    def __init__(self, launched: Launch, view: View) -> None:
        self._view = view
        self._watcher = RunFollower(view)
        self.session = Session(launched, lambda changes: self._watcher.on_changes(changes))

    async def test(self, encoded: bytes) -> dict[str, str]:
        try:
            order = msgspec.json.decode(encoded, type=DagTest)
        except msgspec.ValidationError as error:
            raise Invalid(f"dag.test() got a bad argument: {error}.") from None
        session, trigger = self.session, order.trigger
        waived = re.compile("|".join(map(re.escape, order.waived)))
        files = tuple(waive(f, trigger.dag_id, waived) if order.waived else f for f in order.files)
        await session.link.call(OfferDags(files))
        tasks = [task for file in files for dag in file.dags for task in dag.tasks]
        needs = [need for task in tasks for need in task.all_needs()]
        size = max([POOL_SLOTS, *(slots for _, slots in needs)])
        pools = tuple(PoolSettings(name, size) for name in dict(needs))
        await session.link.call(PutPools(pools, if_exists="resize"))
        self._watcher = watcher = RunFollower(self._view)
        watcher.expect(files, order.task.task_id if order.task else None)
        run_id = await (self._edit(trigger, order.task) if order.task else self._create(trigger))
        watcher.open(trigger.dag_id, run_id)
        watching = asyncio.create_task(watcher.watch(session))
        try:
            await session.finish()
        finally:
            watching.cancel()
        return {"run_id": run_id}

    async def _create(self, trigger: TriggerRun) -> str:
        """As in Airflow, a test takes the place of an earlier run with its date."""
        with self.session.database.read() as connection:
            runs = RUNS.where(dag_id=trigger.dag_id).fetch(connection)
        date = trigger.logical_date
        twins = [r for r in runs if r.run_id == trigger.run_id or (date and r.logical_date == date)]
        if twins:
            await self.session.link.call(DeleteRuns(trigger.dag_id, tuple(r.run_id for r in twins)))
        return await self.session.trigger(trigger)

    async def _edit(self, trigger: TriggerRun, task: TaskTest) -> str:
        assert trigger.run_id
        self.session.own_run = run = trigger.dag_id, trigger.run_id
        chosen = Selection(trigger.dag_id, (trigger.run_id,), ((task.task_id, task.map_index),))
        await self.session.link.call(AdoptRun(*run))
        await self.session.link.call(
            MarkTasks(chosen, task.mark) if task.mark else ClearTasks(chosen)
        )
        return trigger.run_id


def serve(sock: socket.socket, settings: Settings) -> None:
    zygote = GuestZygote(settings)
    engine = _Engine(Launch(settings, zygote, clock.now()), PlainView(sys.stderr))

    async def work() -> None:
        zygote.guest = guest = Guest(sock, Masker.load(settings), engine.session.link, engine.test)
        await guest.has_left.wait()
        guest.end(1)
        engine.session.interrupted = True

    engine.session.run(work)


def run_one(encoded: bytes, settings: Settings) -> int:
    with launch(settings) as launched:
        view = LogView(sys.stderr, settings.home)
        engine = _Engine(launched, view)
        try:
            print(engine.session.complete(lambda: engine.test(encoded))["run_id"], end="")
        except TurbofanError as error:
            print(error, end="")
            return 1
        view.end()
    return 0


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(socket.socket(fileno=int(sys.argv[1])), Settings.load())
    else:
        sys.exit(run_one(sys.stdin.buffer.read(), Settings.load()))
