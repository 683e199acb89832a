"""Deadline alerts: a callback for a run that has not succeeded by a given time. The run goes on.

Each deadline is a row, written with its run. As in Airflow it also holds for a run that has
failed, which the core has forgotten by then, so it cannot be one of the core's alarms. Only the
earliest time is kept in memory. A deadline is marked as missed in the commit that stores its
callback, so it fires once whatever restarts follow.

A Variable may be in a secrets backend, and a custom reference is user code. For those a worker is
asked, and the deadline has no time until it has answered.
"""

import logging
import uuid
from contextlib import suppress
from datetime import datetime, timedelta
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from turbofan.core.effects import Effects, Notify
from turbofan.core.model import Run
from turbofan.core.spec import DeadlineSpec
from turbofan.core.why import Explainer
from turbofan.protocol.callbacks import DEADLINE_MISSED, DEADLINE_UNKNOWN, DeadlineFacts
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.sdk.registry import Caller, Reply, answers
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.callbacks import Callbacks
from turbofan.store.runs import deadlines, state_writes
from turbofan.store.runs.deadlines import DEADLINES, PENDING, Deadline

log = logging.getLogger(__name__)

MAX_A_COMMIT = 100


class Deadlines:
    def __init__(self, loader: RunLoader, callbacks: Callbacks) -> None:
        self._loader = loader
        self._callbacks = callbacks
        self.next: datetime | None = None
        self.have_changed = True

    def observe(self, tx: Transaction, effects: Effects) -> None:
        for run in effects.queued_runs:
            if run.spec.deadlines:
                with Blame(run.dag_id, run.run_id):
                    (_move if run.clear_number else self._set)(tx, run)
                self.have_changed = True
        for run in effects.finished_runs:
            # It may have moved to a version of its DAG that has no alerts.
            if not (run.spec.deadlines or self.next or self.have_changed):
                continue
            if run.owner:
                deadlines.delete_pending(tx.connection, run.id)
            else:
                deadlines.delete_met(tx.connection, run.id)

    def fire_due(self, tx: Transaction) -> None:
        if not self.have_changed and not (self.next and self.next <= tx.now):
            return
        due = PENDING.where(deadline_time_lte=tx.now).fetch(tx.connection, MAX_A_COMMIT)
        for deadline in due:
            with Blame(deadline.dag_id, deadline.run_id):
                self._fire(tx, deadline)
        first = PENDING.first(tx.connection)
        self.next, self.have_changed = first.deadline_time if first else None, False

    def _set(self, tx: Transaction, run: Run) -> None:
        for position, alert in enumerate(run.spec.deadlines):
            start = _start(tx, run, alert)
            if start is None and alert.reference != "custom":
                subject = f"Run {run.run_id} of {run.dag_id}"
                log.info("%s has no %s, and so no deadline from it", subject, alert.reference)
                continue
            deadline = Deadline(
                id=str(uuid.uuid4()),
                run=run.id,
                dag_id=run.dag_id,
                run_id=run.run_id,
                version_id=run.version.id,
                position=position,
                name=alert.name,
                reference=alert.reference,
                starts_at=start,
                interval_s=alert.interval_s,
                deadline_time=None,
                created_at=tx.now,
                updated_at=tx.now,
            )
            _store(tx, deadline)
            if start is None or alert.interval_s is None:
                self._call(tx, run, deadline, DEADLINE_UNKNOWN, "")

    def _fire(self, tx: Transaction, deadline: Deadline) -> None:
        run = self._loader.detached(tx, deadline.run)
        why = "\n".join(Explainer(tx.engine.world).delays(run))
        log.warning("Run %s of %s has missed a deadline: %r", run.run_id, run.dag_id, why)
        _store(tx, replace(deadline, missed=True, why=why))
        self._call(tx, run, deadline, DEADLINE_MISSED, why)

    def _call(self, tx: Transaction, run: Run, deadline: Deadline, job: str, why: str) -> None:
        facts = DeadlineFacts(deadline.id, deadline.position, deadline.name, deadline.deadline_time)
        self._callbacks.add(tx, Notify(run, None, job, why), deadline=facts)


class SetDeadline(Struct):
    """A worker's answer. What it leaves out is known already."""

    id: str
    starts_at: datetime | None = None
    interval_s: float | None = None
    is_void: bool = False


@answers(SetDeadline)
def set_deadline(
    tx: Transaction, caller: Caller, request: SetDeadline, *, part: Deadlines
) -> Reply:
    known = DEADLINES.where(id=request.id, run=caller.run.id, missed=False).first(tx.connection)
    if known and request.is_void:
        deadlines.delete(tx.connection, known.id)
    elif known:
        interval_s = known.interval_s if request.interval_s is None else request.interval_s
        start = request.starts_at or known.starts_at
        _store(tx, replace(known, starts_at=start, interval_s=interval_s))
        deadlines.delete_met(tx.connection, known.run)
        part.have_changed = True
    return None


def _start(tx: Transaction, run: Run, alert: DeadlineSpec) -> datetime | None:
    match alert.reference:
        case "queued_at":
            return run.queued_at
        case "logical_date":
            return run.slot.logical_date
        case "average_runtime":
            past = deadlines.last_durations_s(tx.connection, run.dag_id, max(alert.max_runs, 0))
            is_known = past and len(past) >= alert.min_runs
            return tx.now + timedelta(seconds=fmean(past)) if is_known else None
    return alert.fixed_at


def _move(tx: Transaction, run: Run) -> None:
    """A run that was cleared has been queued anew."""
    moving = DEADLINES.where(run=run.id, reference="queued_at", missed=False)
    for deadline in moving.fetch(tx.connection):
        _store(tx, replace(deadline, starts_at=run.queued_at))


def _store(tx: Transaction, deadline: Deadline) -> None:
    time = None
    if deadline.starts_at and deadline.interval_s is not None:
        with suppress(OverflowError):  # It would never come.
            time = deadline.starts_at + timedelta(seconds=deadline.interval_s)
    deadlines.put(tx.connection, replace(deadline, deadline_time=time, updated_at=tx.now))
    state_writes.mark_changed(tx.connection, [deadline.run], tx.revision)
    tx.changed = True
