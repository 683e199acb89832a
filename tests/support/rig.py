"""The real scheduler in this process, with a worker that has no processes and no Airflow."""

import asyncio
from contextlib import asynccontextmanager, suppress

from turbofan.core.outcomes import Succeeded
from turbofan.core.spec import DagSource, DagSpec
from turbofan.errors import TurbofanError
from turbofan.procs.identity import ProcessId
from turbofan.protocol import work
from turbofan.protocol.dags import ParsedFile, SyncFile
from turbofan.protocol.link import Link
from turbofan.scheduler.leadership import Candidate
from turbofan.store.queries.runs import RUNS

PATIENCE_S = 60


def offer(slots, question):
    """The answer of a timetable that has these slots, and always catches up."""
    match question:
        case work.NextSlot(last):
            return tuple(s for s in slots if last is None or s.run_after > last.run_after)[:1]
        case work.SlotsBetween(start, end, limit, after):
            later = (s for s in slots if after is None or s.run_after > after.run_after)
            return tuple(s for s in later if start <= s.run_after <= end)[:limit]
    return slots


class Rig:
    def __init__(self, database, dial):
        self.database = database
        self.link = Link(dial)
        self.slots = ()
        """What every timetable offers."""
        self.ran = []
        self.callbacks = []
        """Those that were ordered. They are left to the test."""
        self.before_finish = self._nothing
        self._info = work.WorkerInfo("worker", "server", ProcessId.of())
        self._attempts = {}

    async def call(self, message):
        return await asyncio.wait_for(self.link.call(message), PATIENCE_S)

    async def serve(self, dag_id, *tasks, **options):
        spec = DagSpec(dag_id, tasks, **{"is_paused_upon_creation": False, **options})
        await self.call(SyncFile(ParsedFile(DagSource("bundle", f"{dag_id}.py"), (spec,))))

    def fetch(self, listing):
        with self.database.read() as connection:
            return listing.fetch(connection)

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE_S):
            while not (value := condition()):
                await asyncio.sleep(0.01)
        return value

    async def ended(self, dag_id, **filters):
        runs = RUNS.where(dag_id=dag_id, state=["success", "failed"], **filters)
        return (await self.until(lambda: self.fetch(runs)))[0]

    def hello(self):
        return work.Hello(self._info, (*self._attempts, *(c.callback for c in self.callbacks)))

    def obey(self, order):
        match order:
            case work.Start():
                self._attempts[order.attempt] = asyncio.create_task(self._attempt(order))
            case work.RunCallback():
                self.callbacks.append(order)
            case work.Plan(plan, _, question):
                self.link.post(work.Planned(plan, offer(self.slots, question)))

    async def _attempt(self, order):
        with suppress(TurbofanError):
            await self.link.call(work.Claim(order.attempt))
            self.ran.append(order.key)
            await self.before_finish(order)
            await self.link.call(work.Finish(order.attempt, Succeeded()))
        with suppress(TurbofanError):
            await self.link.call(work.Gone(order.attempt))
        del self._attempts[order.attempt]

    async def _nothing(self, order):
        pass


@asynccontextmanager
async def rigged(database):
    candidate = Candidate(database)
    rig = Rig(database, candidate.dial)
    services = [asyncio.create_task(candidate.run()), asyncio.create_task(rig.link.run(rig))]
    try:
        yield rig
    finally:
        for service in services:
            service.cancel()
        await asyncio.wait(services)
