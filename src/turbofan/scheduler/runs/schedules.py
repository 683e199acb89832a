"""Creating the runs of timed schedules: one at a time, and only when the DAG has room.

The slot of a DAG's last scheduled run is committed with that run, and the next one is always
worked out from it. So a restart or a change of the clock neither doubles nor loses a run.
The time at which the timetable last changed is stored too: without catch-up, a new timetable gets
no run that would have been due before it.
"""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Row

from turbofan.core.spec import RunSlot, ScheduleSpec
from turbofan.core.states import RunType
from turbofan.core.timers import Timers
from turbofan.protocol.work import NextSlot, Planned
from turbofan.scheduler.runs import create
from turbofan.scheduler.runs.timetables import Timetables
from turbofan.scheduler.transaction import Transaction
from turbofan.store.dags import catalog
from turbofan.store.runs import state_reads

log = logging.getLogger(__name__)

PUNCTUAL = timedelta(seconds=2)
"""Without catch-up, a slot that was due for longer than this may have been overtaken."""
LATE = timedelta(minutes=5)
RETRY = timedelta(seconds=30)


@dataclass(eq=False)
class FollowedSchedule:
    spec: ScheduleSpec
    last: RunSlot | None
    changed_at: datetime | None
    skips_backlog: bool = False
    upcoming: RunSlot | None = None
    answered_at: datetime | None = None
    is_asking: bool = False
    error: str | None = None
    wake_at: datetime | None = None

    @property
    def in_force(self) -> ScheduleSpec:
        return replace(self.spec, catchup=False) if self.skips_backlog else self.spec


class Schedules:
    def __init__(self, timetables: Timetables) -> None:
        self._timetables = timetables
        self.followed: dict[str, FollowedSchedule] = {}
        self._poked: dict[str, None] = {}
        self._timers: Timers[str] = Timers(self._wakes_at)

    def follow(self, tx: Transaction, row: Row[Any], spec: ScheduleSpec) -> None:
        """Take up the schedule of the DAG that has this row."""
        dag_id, known = row.dag_id, self.followed.get(row.dag_id)
        last = msgspec.convert(row.last_slot, RunSlot | None)
        changed_at = row.timetable_changed_at
        if row.timetable != spec.timetable:
            changed_at = _change_applies_from(tx, row, last)
            catalog.update_dag(
                tx.connection, dag_id, timetable=spec.timetable, timetable_changed_at=changed_at
            )
        if not spec.is_timed or not tx.options.uses_schedules:
            self.drop(tx, dag_id)
        elif known is None or (known.spec, known.last) != (spec, last):
            self.followed[dag_id] = FollowedSchedule(spec, last, changed_at, row.skips_backlog)
        self.poke(dag_id)

    def drop(self, tx: Transaction, dag_id: str) -> None:
        if self.followed.pop(dag_id, None):
            catalog.set_next_slot(tx.connection, dag_id, None)

    def poke(self, dag_id: str) -> None:
        """The DAG may have room, or a run due."""
        self._poked[dag_id] = None

    def take_poked(self, now: datetime) -> list[str]:
        poked, self._poked = self._poked, {}
        for dag_id in self._timers.due(now):
            self.followed[dag_id].wake_at = None
            poked[dag_id] = None
        return list(poked)

    def next(self) -> datetime | None:
        return self._timers.next()

    def advance(self, tx: Transaction, dag_id: str) -> None:
        followed = self.followed.get(dag_id)
        if followed is None or followed.is_asking or not tx.engine.world.has_server:
            return
        slot, answered_at = followed.upcoming, followed.answered_at
        has_room = tx.engine.has_room(dag_id)
        if answered_at is None:
            # A continuous run's interval ends when it is asked for.
            if has_room or not followed.spec.is_continuous:
                self._ask(tx, dag_id, followed)
        elif followed.error:
            if tx.now >= answered_at + RETRY:
                self._ask(tx, dag_id, followed)
            else:
                self._wake(dag_id, followed, answered_at + RETRY)
        elif slot and slot.run_after > tx.now:
            self._wake(dag_id, followed, slot.run_after)
        elif slot and has_room:
            is_stale = tx.now - max(slot.run_after, answered_at) > PUNCTUAL
            if is_stale and not followed.in_force.catchup:
                self._ask(tx, dag_id, followed)
            else:
                self._create(tx, dag_id, followed, slot)

    def _create(
        self, tx: Transaction, dag_id: str, followed: FollowedSchedule, slot: RunSlot
    ) -> None:
        latest = tx.engine.dag(dag_id).latest
        assert latest
        run_id = create.run_id_for(latest.graph.spec, RunType.SCHEDULED, slot)
        if not create.exists(tx, dag_id, slot, run_id):
            create.create_run(
                tx,
                dag_id,
                run_type=RunType.SCHEDULED,
                slot=slot,
                triggered_by="timetable",
            )
        catalog.update_dag(tx.connection, dag_id, last_slot=slot, skips_backlog=False)
        followed.skips_backlog = False
        tx.changed = True
        followed.last, followed.upcoming, followed.answered_at = slot, None, None
        self.poke(dag_id)

    def _ask(self, tx: Transaction, dag_id: str, followed: FollowedSchedule) -> None:
        followed.is_asking = True
        on_answer = partial(self._take_answer, dag_id, followed)
        question = NextSlot(followed.last, followed.changed_at)
        self._timetables.ask(followed.in_force, question, None, on_answer)

    def _take_answer(
        self, dag_id: str, followed: FollowedSchedule, tx: Transaction, planned: Planned
    ) -> None:
        if self.followed.get(dag_id) is not followed:
            return
        slot, error = next(iter(planned.slots), None), planned.error
        if slot and slot == followed.last:
            slot, error = None, "Its timetable gives the same run again and again."
        # A timetable that offers only future runs must not lose one to a busy moment.
        due = followed.upcoming
        if due and tx.now - due.run_after < LATE and not (slot and slot.run_after <= tx.now):
            slot, error = due, None
        if error and error != followed.error:
            log.error("Cannot schedule %s: %s", dag_id, error)
        followed.upcoming, followed.error = slot, error
        followed.is_asking, followed.answered_at = False, tx.now
        catalog.set_next_slot(tx.connection, dag_id, slot)
        tx.changed = True
        self.poke(dag_id)

    def _wake(self, dag_id: str, followed: FollowedSchedule, when: datetime) -> None:
        if followed.wake_at != when:
            followed.wake_at = when
            self._timers.set(when, dag_id)

    def _wakes_at(self, dag_id: str, when: datetime) -> bool:
        followed = self.followed.get(dag_id)
        return followed is not None and followed.wake_at == when


def _change_applies_from(tx: Transaction, row: Row[Any], last: RunSlot | None) -> datetime | None:
    """`None` for a DAG that is new or has never run, which starts with its latest run."""
    if row.timetable is None or not (last or state_reads.has_served_run(tx.connection, row.dag_id)):
        return None
    # If the old timetable had a run due that could not start, the new one makes up for it.
    due: datetime | None = row.next_run_after
    return due if due and due < tx.now and (last is None or due > last.run_after) else tx.now
