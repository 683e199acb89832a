"""Questions for timetables. Those are user code, so a worker answers them."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.errors import Invalid
from turbofan.protocol.work import ManualSlot, NextSlot, Plan, Planned, SlotsBetween
from turbofan.scheduler.connections import KnownWorker
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.inbox import Inbox, NotYet
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.settings import Settings

Question = NextSlot | ManualSlot | SlotsBetween


class OwnPlanner(Protocol):
    """Answers in place of a worker, for a command that schedules because no server does."""

    async def plan(self, order: Plan) -> Planned: ...

    async def close(self) -> None: ...


NewPlanner = Callable[[Settings], OwnPlanner]


@dataclass
class _Asked:
    order: Plan
    owner: str | None
    on_answer: Callable[[Transaction, Planned], None]
    worker: str | None = None


class Timetables:
    def __init__(self, roster: Roster, inbox: Inbox, new_planner: NewPlanner | None) -> None:
        self._roster = roster
        self._inbox = inbox
        self._new_planner = new_planner
        # A worker may send again an answer that it owed an earlier scheduler.
        self._ids = itertools.count(secrets.randbits(60))
        self._asked: dict[int, _Asked] = {}
        self._unsent: list[_Asked] = []
        self._own: OwnPlanner | None = None
        self._own_work: set[asyncio.Task[None]] = set()

    def ask(
        self,
        schedule: ScheduleSpec,
        question: Question,
        owner: str | None,
        on_answer: Callable[[Transaction, Planned], None],
    ) -> None:
        asked = _Asked(Plan(next(self._ids), schedule, question), owner, on_answer)
        self._asked[asked.order.plan] = asked
        self._unsent.append(asked)

    def slots_for_message(
        self, tx: Transaction, schedule: ScheduleSpec, question: Question, owner: str | None
    ) -> tuple[RunSlot, ...]:
        """Ask for the current message, which is handled again once the answer is there."""
        envelope = tx.envelope
        assert envelope
        if planned := envelope.plans.get(question):
            if planned.error:
                raise Invalid(planned.error)
            return planned.slots

        def resume(tx: Transaction, planned: Planned) -> None:
            envelope.plans[question] = planned
            # A worker that has reconnected has sent the message again.
            if envelope.sender.is_open:
                self._inbox.submit(envelope)

        self.ask(schedule, question, owner, resume)
        raise NotYet

    def assign(self, tx: Transaction) -> None:
        unsent, self._unsent = self._unsent, []
        roster = self._roster
        for asked in unsent:
            if workers := roster.takers(asked.owner):
                asked.worker = workers[0].id
                roster.order(tx, asked.worker, asked.order)
            elif asked.owner and asked.owner not in roster.workers:
                del self._asked[asked.order.plan]
            elif self._new_planner is None or asked.owner:
                self._unsent.append(asked)
            else:
                self._plan_alone(self._new_planner, tx, asked.order)

    def take_back(self, worker: KnownWorker) -> None:
        for asked in self._asked.values():
            if asked.worker == worker.id:
                asked.worker = None
                self._unsent.append(asked)

    def answer(self, tx: Transaction, planned: Planned) -> None:
        if asked := self._asked.pop(planned.plan, None):
            asked.on_answer(tx, planned)

    async def close(self) -> None:
        for task in self._own_work:
            task.cancel()
        if self._own:
            await self._own.close()

    def _plan_alone(self, new_planner: NewPlanner, tx: Transaction, order: Plan) -> None:
        """With no server, a command that needs a timetable gets a process for it."""
        planner = self._own = self._own or new_planner(tx.settings)

        async def plan() -> None:
            self._inbox.submit(partial(self.answer, planned=await planner.plan(order)))

        task = asyncio.create_task(plan())
        self._own_work.add(task)
        task.add_done_callback(self._own_work.discard)


@handles(Planned, read_only=True, reads_runs=False)
def planned(tx: Transaction, message: Planned, *, timetables: Timetables) -> None:
    timetables.answer(tx, message)
