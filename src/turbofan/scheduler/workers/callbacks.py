"""Callbacks that no task process runs.

Each is stored in the commit that causes it, and a worker claims it only once its process is ready.
So one that has not begun outlives any restart, and one that has begun is never started again. If
its worker is lost after the claim, that is recorded as its failure.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from turbofan.core.effects import Notify
from turbofan.core.model import UNMAPPED, Instance, Run
from turbofan.core.reasons import Ref
from turbofan.core.states import TaskState
from turbofan.protocol.callbacks import Failure, cut_short
from turbofan.protocol.work import Grant, InstanceKey, RunCallback
from turbofan.scheduler.connections import KnownWorker
from turbofan.scheduler.inbox import Inbox
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers import grants
from turbofan.scheduler.workers.callback_failures import CallbackFailures
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.queries.dags import VERSIONS
from turbofan.store.queries.runs import RUNS
from turbofan.store.runs import callbacks

MAX_AT_ONCE = 32
"""Each gets a process, and a thousand triggers or runs can end in one moment."""


@dataclass
class Callback:
    order: RunCallback
    grant: Grant
    run: Run
    worker: str | None = None
    claimed: bool = False


class Callbacks:
    def __init__(self, roster: Roster, inbox: Inbox, failures: CallbackFailures) -> None:
        self._failures = failures
        self._roster = roster
        self._inbox = inbox
        self.pending: dict[str, Callback] = {}

    def load(self, tx: Transaction, find_run: Callable[[int], Run]) -> None:
        for run_pk, body in callbacks.read_all(tx.connection):
            order, grant, claimant = msgspec.convert(body, tuple[RunCallback, Grant, str | None])
            self.pending[order.callback] = Callback(
                order, grant, find_run(run_pk), claimant, claimed=claimant is not None
            )

    def add(self, tx: Transaction, notify: Notify, **facts: object) -> None:
        run, callback_id = notify.run, str(uuid.uuid4())
        instance = notify.instance or _context_instance(run)
        if instance:
            key, grant = grants.key_of(instance), grants.for_instance(tx, callback_id, instance)
        else:
            key = InstanceKey(run.dag_id, run.run_id, next(iter(run.nodes), ""), UNMAPPED)
            grant = grants.for_run(tx, callback_id, run, key.task_id)
        if notify.instance:
            grant.ti["try_number"] = notify.try_number
        order = RunCallback(
            callback_id,
            key,
            grant.ti["try_number"],
            run.version.source,
            grants.fresh_after(tx, run, None),
            of_run=notify.instance is None,
            state=str(notify.state),
            cause=notify.cause,
            is_mark=notify.is_mark,
            facts={} if notify.instance else _facts(tx, run) | facts,
        )
        self.pending[callback_id] = Callback(order, grant, run)
        callbacks.put(tx.connection, callback_id, run.id, (order, grant, None))

    def assign(self, tx: Transaction) -> None:
        workers = self._roster
        room = MAX_AT_ONCE - sum(each.worker is not None for each in self.pending.values())
        for callback_id, callback in list(self.pending.items()):
            owner = callback.run.owner
            if owner and owner not in workers.workers:
                self.fail(tx, callback_id, "lost", cut_short("its `turbofan run` has ended"))
                self.end(tx, callback_id)
            elif callback.worker is None and room > 0 and (takers := workers.takers(owner)):
                room -= 1
                callback.worker = takers[0].id
                workers.order(tx, callback.worker, callback.order)

    def claim(self, tx: Transaction, callback_id: str, worker: KnownWorker) -> Grant | None:
        callback = self.pending[callback_id]
        if callback.worker not in (None, worker.id):
            return None
        callback.worker, callback.claimed = worker.id, True
        body = (callback.order, callback.grant, worker.id)
        callbacks.put(tx.connection, callback_id, callback.run.id, body)
        return callback.grant

    def gone(
        self, tx: Transaction, callback_id: str, worker: KnownWorker, is_returned: bool = False
    ) -> None:
        callback = self.pending[callback_id]
        if callback.worker != worker.id:
            return
        if callback.claimed and not is_returned:
            self.end(tx, callback_id)
        else:
            callback.worker, callback.claimed = None, False
            body = (callback.order, callback.grant, None)
            callbacks.put(tx.connection, callback_id, callback.run.id, body)

    def reconcile(self, tx: Transaction, worker: KnownWorker, held: set[str]) -> set[str]:
        """Settle the callbacks that a worker no longer has. Returns those that it rightly has."""
        for callback_id, callback in list(self.pending.items()):
            if callback_id not in held:
                if callback.claimed and callback.worker == worker.id:
                    self.fail(tx, callback_id, "lost", cut_short("their worker was lost"))
                self.gone(tx, callback_id, worker)
            elif callback.worker is None:
                callback.worker = worker.id
        return held & self.pending.keys()

    def fail(self, tx: Transaction, callback_id: str, suffix: object, failure: Failure) -> None:
        run, order = self.pending[callback_id].run, self.pending[callback_id].order
        ref = run.ref if order.of_run else Ref(*msgspec.structs.astuple(order.key))
        try_number = None if order.of_run else order.try_number
        self._failures.add(tx, f"{callback_id}:{suffix}", run, ref, try_number, failure)

    def forget_runs(self, tx: Transaction, run_pks: set[int]) -> None:
        for callback_id, callback in list(self.pending.items()):
            if callback.run.id in run_pks:
                self.end(tx, callback_id)

    def end(self, tx: Transaction, callback_id: str) -> None:
        del self.pending[callback_id]
        callbacks.delete(tx.connection, callback_id)
        self._inbox.release_held()


def _facts(tx: Transaction, run: Run) -> dict[str, Any]:
    """What Airflow's own `DagRun` has and the SDK's lacks."""
    stored = RUNS.where(id=run.id).first(tx.connection)
    version = VERSIONS.where(id=run.version.id).first(tx.connection)
    return {
        "queued_at": run.queued_at,
        "triggered_by": stored and stored.triggered_by,
        "note": stored and stored.note,
        "version_number": version and version.number,
        "bundle_name": run.version.source.bundle_name,
        "bundle_version": run.version.source.bundle_version,
    }


def _context_instance(run: Run) -> Instance | None:
    """The task instance whose context a DAG's callback gets: the last to fail, or else to end."""

    def rank(instance: Instance) -> tuple[bool, float]:
        ended = instance.end_date.timestamp() if instance.end_date else 0
        return instance.state is TaskState.FAILED, ended

    return max(run.instances(), key=rank, default=None)
