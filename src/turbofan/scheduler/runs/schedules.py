"""Creating the runs of timed schedules: one at a time, and only when the DAG has room.

The slot of a DAG's last scheduled run is committed with that run, and the next one is always
worked out from it. So a restart or a change of the clock neither doubles nor loses a run.
"""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.core.states import RunType
from turbofan.core.timers import Timers
from turbofan.protocol.work import NextSlot, Planned
from turbofan.scheduler.runs import create
from turbofan.scheduler.turn import Turn
from turbofan.store.dags import catalog
from turbofan.store.runs import state_reads

log = logging.getLogger(__name__)

PUNCTUAL = timedelta(seconds=2)
"""Without catch-up, a slot that was due for longer than this may have been overtaken."""
LATE = timedelta(minutes=5)
RETRY = timedelta(seconds=30)


@dataclass(eq=False)
class Timeline:
    spec: ScheduleSpec
    last: RunSlot | None
    upcoming: RunSlot | None = None
    answered_at: datetime | None = None
    is_asking: bool = False
    error: str | None = None
    wake_at: datetime | None = None

    @property
    def is_continuous(self) -> bool:
        return self.spec.summary == "@continuous"


class Schedules:
    def __init__(self) -> None:
        self.timelines: dict[str, Timeline] = {}
        self._poked: dict[str, None] = {}
        self._timers: Timers[str] = Timers(self._wakes_at)

    def follow(
        self, turn: Turn, dag_id: str, spec: ScheduleSpec | None, last: RunSlot | None
    ) -> None:
        """Take up a DAG's schedule, or with `None` drop it."""
        known = self.timelines.get(dag_id)
        if spec is None or not spec.is_timed or not turn.state.uses_schedules:
            if self.timelines.pop(dag_id, None):
                catalog.set_next_slot(turn.connection, dag_id, None)
        elif known is None or (known.spec, known.last) != (spec, last):
            self.timelines[dag_id] = Timeline(spec, last)
        self.poke(dag_id)

    def poke(self, dag_id: str) -> None:
        """The DAG may have room, or a run due."""
        self._poked[dag_id] = None

    def take_poked(self, now: datetime) -> list[str]:
        poked, self._poked = self._poked, {}
        for dag_id in self._timers.due(now):
            self.timelines[dag_id].wake_at = None
            poked[dag_id] = None
        return list(poked)

    def next(self) -> datetime | None:
        return self._timers.next()

    def advance(self, turn: Turn, dag_id: str) -> None:
        timeline = self.timelines.get(dag_id)
        if timeline is None or timeline.is_asking or not turn.engine.world.has_server:
            return
        slot, answered_at = timeline.upcoming, timeline.answered_at
        has_room = turn.engine.has_room(dag_id)
        if answered_at is None:
            # A continuous run's interval ends when it is asked for.
            if has_room or not timeline.is_continuous:
                self._ask(turn, dag_id, timeline)
        elif timeline.error:
            if turn.now >= answered_at + RETRY:
                self._ask(turn, dag_id, timeline)
            else:
                self._wake(dag_id, timeline, answered_at + RETRY)
        elif slot and slot.run_after > turn.now:
            self._wake(dag_id, timeline, slot.run_after)
        elif slot and has_room:
            if not timeline.spec.catchup and turn.now - max(slot.run_after, answered_at) > PUNCTUAL:
                self._ask(turn, dag_id, timeline)
            else:
                self._create(turn, dag_id, timeline, slot)

    def _create(self, turn: Turn, dag_id: str, timeline: Timeline, slot: RunSlot) -> None:
        run_id = create.run_id_for(RunType.SCHEDULED, slot)
        if not (
            state_reads.run_by_id(turn.connection, dag_id, run_id)
            or state_reads.run_by_date(turn.connection, dag_id, slot.logical_date)
        ):
            create.create_run(
                turn,
                dag_id,
                run_id=run_id,
                run_type=RunType.SCHEDULED,
                slot=slot,
                triggered_by="timetable",
            )
        catalog.update_dag(turn.connection, dag_id, last_slot=slot)
        turn.changed = True
        timeline.last, timeline.upcoming, timeline.answered_at = slot, None, None
        self.poke(dag_id)

    def _ask(self, turn: Turn, dag_id: str, timeline: Timeline) -> None:
        timeline.is_asking = True
        on_answer = partial(self._hear, dag_id, timeline)
        turn.state.plans.ask(timeline.spec, NextSlot(timeline.last), None, on_answer)

    def _hear(self, dag_id: str, timeline: Timeline, turn: Turn, planned: Planned) -> None:
        if self.timelines.get(dag_id) is not timeline:
            return
        slot, error = next(iter(planned.slots), None), planned.error
        if slot and slot == timeline.last:
            slot, error = None, "Its timetable gives the same run again and again."
        # A timetable that offers only future runs must not lose one to a busy moment.
        due = timeline.upcoming
        if due and turn.now - due.run_after < LATE and not (slot and slot.run_after <= turn.now):
            slot, error = due, None
        if error and error != timeline.error:
            log.error("Cannot schedule %s: %s", dag_id, error)
        timeline.upcoming, timeline.error = slot, error
        timeline.is_asking, timeline.answered_at = False, turn.now
        catalog.set_next_slot(turn.connection, dag_id, slot)
        turn.changed = True
        self.poke(dag_id)

    def _wake(self, dag_id: str, timeline: Timeline, when: datetime) -> None:
        if timeline.wake_at != when:
            timeline.wake_at = when
            self._timers.set(when, dag_id)

    def _wakes_at(self, dag_id: str, when: datetime) -> bool:
        timeline = self.timelines.get(dag_id)
        return timeline is not None and timeline.wake_at == when
