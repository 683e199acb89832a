"""Answers the scheduler's questions about timetables, in processes that it starts on demand."""

import asyncio
from dataclasses import dataclass, field

import msgspec

from turbofan.errors import TurbofanError
from turbofan.protocol.work import Plan, Planned, SlotsBetween
from turbofan.settings import Settings
from turbofan.worker.process.zygote import HelperProcess, Zygote

TIMEOUT_S = 30.0
TIMEOUT_PER_SLOT_S = 0.002
IDLE_S = 600.0
CUSTOM_LIFE_S = 1.0
"""A plugin can be edited at any time, so a process that has loaded one is not kept."""


@dataclass
class _PlannerProcess:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    child: HelperProcess | None = None
    retirement: asyncio.TimerHandle | None = None
    ends_at: float = 0

    def end(self) -> None:
        if self.retirement:
            self.retirement.cancel()
        if self.child:
            self.child.close()
        self.child = self.retirement = None
        self.ends_at = 0


class Planner:
    """Airflow's own timetables share one process. Each custom class and the backfills get their
    own, so that a slow answer delays no other DAG's run."""

    def __init__(self, zygote: Zygote, timeout_s: float = TIMEOUT_S) -> None:
        self._zygote = zygote
        self._timeout_s = timeout_s
        self._processes: dict[tuple[str, bool], _PlannerProcess] = {}

    async def plan(self, order: Plan) -> Planned:
        """Never raises: a timetable's failure is in the answer."""
        kind = str(order.schedule.timetable.get("__type", "airflow.timetables."))
        custom = "" if kind.startswith("airflow.timetables.") else kind
        many = order.question.limit if isinstance(order.question, SlotsBetween) else 0
        timeout_s = self._timeout_s + many * TIMEOUT_PER_SLOT_S
        process = self._processes.setdefault((custom, many > 0), _PlannerProcess())
        async with process.lock:
            try:
                answer = await self._ask(process, order, timeout_s)
            except TimeoutError:
                cause = f"The timetable {kind} did not answer within {timeout_s:g} s."
            except ConnectionError:
                cause = f"The process that ran the timetable {kind} died."
            except TurbofanError as error:
                cause = str(error)
            else:
                loop = asyncio.get_running_loop()
                if not process.ends_at or not (custom or many):
                    process.ends_at = loop.time() + (CUSTOM_LIFE_S if custom or many else IDLE_S)
                process.retirement = loop.call_at(process.ends_at, process.end)
                return answer
        return Planned(order.plan, error=cause)

    async def close(self) -> None:
        for process in self._processes.values():
            process.end()

    async def _ask(self, process: _PlannerProcess, order: Plan, timeout_s: float) -> Planned:
        if process.retirement:
            process.retirement.cancel()
        was_idle = process.child is not None
        child = process.child = process.child or await self._zygote.spawn(
            "turbofan.bridge.helpers.timetables:main"
        )
        try:
            child.channel.send(msgspec.msgpack.encode(order))
            async with asyncio.timeout(timeout_s):
                return msgspec.msgpack.decode(await child.channel.receive(), type=Planned)
        except BaseException as error:
            process.end()
            # A process that died while it waited says nothing about this question.
            if was_idle and isinstance(error, ConnectionError):
                return await self._ask(process, order, timeout_s)
            raise


class StandalonePlanner(Planner):
    """A planner with a zygote of its own, for a command that schedules and has no worker."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(Zygote(settings))

    async def close(self) -> None:
        await super().close()
        await self._zygote.close()
