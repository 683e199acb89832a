"""Questions for timetables. Those are user code, so a worker answers them."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.errors import Invalid
from turbofan.protocol.work import ManualSlot, NextSlot, Plan, Planned, SlotsBetween
from turbofan.scheduler.turn import NotYet, Turn, handles
from turbofan.scheduler.workers.roster import Worker

if TYPE_CHECKING:
    from turbofan.worker.planner import Planner
    from turbofan.worker.process.zygote import Zygote

Question = NextSlot | ManualSlot | SlotsBetween


@dataclass
class _Asked:
    order: Plan
    owner: str | None
    on_answer: Callable[[Turn, Planned], None]
    worker: str | None = None


class Plans:
    def __init__(self) -> None:
        # A worker may send again an answer that it owed an earlier scheduler.
        self._ids = itertools.count(secrets.randbits(60))
        self._asked: dict[int, _Asked] = {}
        self._unsent: list[_Asked] = []
        self._own: tuple[Zygote, Planner] | None = None
        self._own_work: set[asyncio.Task[None]] = set()

    def ask(
        self,
        schedule: ScheduleSpec,
        question: Question,
        owner: str | None,
        on_answer: Callable[[Turn, Planned], None],
    ) -> None:
        asked = _Asked(Plan(next(self._ids), schedule, question), owner, on_answer)
        self._asked[asked.order.plan] = asked
        self._unsent.append(asked)

    def assign(self, turn: Turn) -> None:
        unsent, self._unsent = self._unsent, []
        roster = turn.state.roster
        for asked in unsent:
            if workers := roster.takers(asked.owner):
                asked.worker = workers[0].id
                roster.order(turn, asked.worker, asked.order)
            elif asked.owner and asked.owner not in roster.workers:
                del self._asked[asked.order.plan]
            elif turn.state.serving or asked.owner:
                self._unsent.append(asked)
            else:
                self._plan_alone(turn, asked.order)

    def take_back(self, worker: Worker) -> None:
        for asked in self._asked.values():
            if asked.worker == worker.id:
                asked.worker = None
                self._unsent.append(asked)

    def answer(self, turn: Turn, planned: Planned) -> None:
        if asked := self._asked.pop(planned.plan, None):
            asked.on_answer(turn, planned)

    async def close(self) -> None:
        for task in self._own_work:
            task.cancel()
        if self._own:
            zygote, planner = self._own
            await planner.close()
            await zygote.close()

    def _plan_alone(self, turn: Turn, order: Plan) -> None:
        """With no server, a command that needs a timetable gets a process for it."""
        if self._own is None:
            from turbofan.worker.planner import Planner
            from turbofan.worker.process.zygote import Zygote

            zygote = Zygote(turn.settings)
            self._own = zygote, Planner(zygote)
        planner, submit = self._own[1], turn.state.submit

        async def plan() -> None:
            submit(partial(self.answer, planned=await planner.plan(order)))

        task = asyncio.create_task(plan())
        self._own_work.add(task)
        task.add_done_callback(self._own_work.discard)


def slots_for_message(
    turn: Turn, schedule: ScheduleSpec, question: Question, owner: str | None
) -> tuple[RunSlot, ...]:
    """Ask on behalf of the message in hand, which is handled again once the answer is there."""
    envelope = turn.envelope
    assert envelope
    if planned := envelope.plans.get(question):
        if planned.error:
            raise Invalid(planned.error)
        return planned.slots

    def resume(turn: Turn, planned: Planned) -> None:
        envelope.plans[question] = planned
        # A worker that has reconnected has sent the message again.
        if envelope.sender.is_open:
            turn.state.submit(envelope)

    turn.state.plans.ask(schedule, question, owner, resume)
    raise NotYet


@handles(Planned, read_only=True)
def planned(turn: Turn, message: Planned) -> None:
    turn.state.plans.answer(turn, message)
