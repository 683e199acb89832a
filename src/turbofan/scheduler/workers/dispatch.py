"""Handing admitted attempts to workers, directly or through a broker."""

import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial

from turbofan.core import first_parse
from turbofan.core.effects import LaunchAttempt
from turbofan.core.model import Attempt, Instance
from turbofan.core.states import FINISHED
from turbofan.executors.base import Executor
from turbofan.protocol.work import Kill, Start
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.grants import fresh_after, key_of
from turbofan.scheduler.workers.roster import Roster

FIRST_RESEND_S = 10
LONGEST_RESEND_S = 120


@dataclass
class _Sent:
    start: Start
    at: float
    patience_s: float = FIRST_RESEND_S


class Dispatcher:
    def __init__(self, roster: Roster, executor: Executor | None) -> None:
        self.uses_broker = executor is not None
        self._roster = roster
        self._executor = executor
        self._unclaimed: dict[str, _Sent] = {}

    def launch(self, tx: Transaction, launches: Iterable[LaunchAttempt]) -> None:
        loads: Counter[str | None] = Counter()
        for launch in launches:
            with Blame(launch.instance.run.dag_id, launch.instance.run.run_id):
                self._launch(tx, launch, loads)

    def _launch(self, tx: Transaction, launch: LaunchAttempt, loads: Counter[str | None]) -> None:
        """`loads` has the attempts of each worker, once there has been a choice of workers."""
        instance, attempt = launch.instance, launch.attempt
        run, roster = instance.run, self._roster
        if instance.attempt is not attempt:
            return
        checks_graph = first_parse.is_awaited(run)
        start = Start(
            attempt.id,
            key_of(instance),
            instance.try_number,
            instance.spec.queue,
            run.version.source,
            fresh_after(tx, run, instance),
            ready_at=instance.scheduled_at or tx.now,
            sent_at=tx.now,
            reuse_process=instance.spec.reuse_process,
            checks_graph=checks_graph,
            is_last=_is_last(instance),
            digest=run.version.graph.digest if checks_graph else None,
        )
        if self._executor and not run.owner:
            self._unclaimed[attempt.id] = _Sent(start, time.monotonic())
            tx.after_commit.append(partial(self._executor.send, start))
            return
        # The task gate admits an instance only while it has a worker.
        workers = roster.takers(run.owner)
        if len(workers) > 1 and not loads:
            live = tx.engine.world.attempts.values()
            loads.update(each.attempt.worker for each in live if each.attempt)
        worker_id = min((worker.id for worker in workers), key=loads.__getitem__)
        if loads:
            loads[worker_id] += 1
        tx.engine.assign(attempt, worker_id)
        roster.order(tx, worker_id, start)

    def kill(self, tx: Transaction, attempt: Attempt) -> None:
        if attempt.worker and attempt.revoked:
            self._roster.order(tx, attempt.worker, Kill(attempt.id, attempt.revoked))

    def make_room(self, tx: Transaction) -> bool:
        """Put an attempt back in line that only waits for a parse, while another DAG could run."""
        attempt = first_parse.attempt_in_the_way(tx.engine.world)
        if attempt:
            cause = "it gave way to another DAG while its file was parsed"
            tx.engine.gone(attempt.id, cause)
            if attempt.worker:
                self._roster.order(tx, attempt.worker, Kill(attempt.id, cause))
        return attempt is not None

    def resend_unclaimed(self, tx: Transaction) -> None:
        """A broker may lose a message. One that only waits its turn is harmless twice."""
        now = time.monotonic()
        for sent in self._still_unclaimed(tx):
            if self._executor and now - sent.at >= sent.patience_s:
                sent.at, sent.patience_s = now, min(2 * sent.patience_s, LONGEST_RESEND_S)
                tx.after_commit.append(partial(self._executor.send, sent.start))

    def recall(self, tx: Transaction, served_queues: Collection[str]) -> None:
        """Take back what waits on a queue that has no worker, so that it holds no slots."""
        for sent in self._still_unclaimed(tx):
            if sent.start.queue not in served_queues:
                tx.engine.gone(sent.start.attempt, "its queue has no worker")

    def _still_unclaimed(self, tx: Transaction) -> list[_Sent]:
        live = tx.engine.world.attempts
        self._unclaimed = {
            attempt_id: sent
            for attempt_id, sent in self._unclaimed.items()
            if (instance := live.get(attempt_id)) and instance.attempt
            if not instance.attempt.claimed
        }
        return list(self._unclaimed.values())


def _is_last(instance: Instance) -> bool:
    run = instance.run
    if run.live_attempts > 1 or len(run.dag.runs) > 1 or run.spec.hooked_states:
        return False
    # One that has come back once, as a sensor does, may well come back again.
    if instance.pauses or instance.reschedules:
        return False
    return sum(count for state, count in run.counts.items() if state not in FINISHED) == 1
