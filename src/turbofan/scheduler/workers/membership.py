"""What happens when a worker arrives, leaves or is lost.

A worker opens each connection with a list of the attempts, callbacks and triggers that it holds.
That list is compared with what the scheduler expects, and whichever side is wrong is put right.
"""

import asyncio
import logging
import time
from functools import partial
from itertools import filterfalse
from math import inf

from turbofan.procs.pulses import LATE_S
from turbofan.protocol.callbacks import cut_short
from turbofan.protocol.work import Hello, Kill
from turbofan.scheduler.connections import KnownWorker, Sender
from turbofan.scheduler.inbox import Inbox
from turbofan.scheduler.runs.schedules import Schedules
from turbofan.scheduler.runs.timetables import Timetables
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.callback_failures import CallbackFailures
from turbofan.scheduler.workers.callbacks import Callbacks
from turbofan.scheduler.workers.deferrals import TriggerPlacement
from turbofan.scheduler.workers.dispatch import Dispatcher
from turbofan.scheduler.workers.roster import Roster, attempts_of
from turbofan.scheduler.workers.watchers import Watchers, is_watcher
from turbofan.store.cluster import lease, workers

log = logging.getLogger(__name__)

CHECK_S = 0.25
ABSENCE_S = 2 * lease.RENEW_S
"""After a longer gap between two turns, it may be the scheduler that has not been listening."""


class Membership:
    def __init__(
        self,
        roster: Roster,
        inbox: Inbox,
        dispatcher: Dispatcher,
        triggers: TriggerPlacement,
        watchers: Watchers,
        callbacks: Callbacks,
        failures: CallbackFailures,
        timetables: Timetables,
        schedules: Schedules,
    ) -> None:
        self.must_step_down = False
        """A server's worker has come, and a command schedules only until there is a server."""
        self._roster = roster
        self._inbox = inbox
        self._dispatcher = dispatcher
        self._triggers = triggers
        self._watchers = watchers
        self._callbacks = callbacks
        self._failures = failures
        self._timetables = timetables
        self._schedules = schedules
        self._checked_at = self._listening_since = 0.0

    def greet(self, tx: Transaction, sender: Sender, hello: Hello) -> None:
        if hello.worker.kind == "server" and not tx.options.serving:
            self.must_step_down = True
        worker = self._roster.workers.get(hello.worker.id)
        if worker is None:
            worker = self._roster.workers[hello.worker.id] = KnownWorker(hello.worker)
            workers.put(tx.connection, worker.info, worker.own_dags)
        elif worker.sender:
            worker.sender.channel.close()
        worker.draining, worker.seen_at = hello.draining, time.monotonic()
        if not sender.is_open:
            worker.sender = None
            self.update_routes(tx)
            return
        worker.sender, sender.worker = sender, worker

        held = set(hello.attempts)
        for _, attempt in attempts_of(tx, worker):
            if attempt.id not in held:
                tx.engine.gone(attempt.id, "its worker no longer has it")
            elif attempt.revoked and not attempt.ran_hooks:
                self._roster.order(tx, worker.id, Kill(attempt.id, attempt.revoked))
        held -= self._callbacks.reconcile(tx, worker, held)
        for attempt_id in held:
            instance = tx.engine.world.attempts.get(attempt_id)
            if (
                not instance
                or not instance.attempt
                or instance.attempt.worker not in (None, worker.id)
            ):
                self._roster.order(tx, worker.id, Kill(attempt_id, "the scheduler has given it up"))
        self._triggers.reconcile(tx, worker, filterfalse(is_watcher, hello.triggers))
        self._watchers.reconcile(tx, worker, hello.triggers)
        self._timetables.take_back(worker)
        self.update_routes(tx)

    def disconnect(self, tx: Transaction, sender: Sender) -> None:
        worker = sender.worker
        if worker is None or worker.sender is not sender:
            return
        worker.sender = None
        for _, attempt in attempts_of(tx, worker):
            if not attempt.claimed:
                tx.engine.gone(attempt.id, "its worker went away")
        self._timetables.take_back(worker)
        self.update_routes(tx)

    def remove(self, tx: Transaction, worker: KnownWorker, cause: str) -> None:
        """Forget a worker that has no process left."""
        if self._roster.workers.get(worker.id) is not worker:
            return
        del self._roster.workers[worker.id]
        if worker.sender:
            worker.sender.worker = None
        workers.delete(tx.connection, worker.id)
        self.update_routes(tx)
        for instance, attempt in attempts_of(tx, worker):
            self._failures.add_of_task(tx, f"{attempt.id}:lost", instance, cut_short(cause))
            tx.engine.gone(attempt.id, cause)
        if worker.info.kind == "run":
            tx.engine.lose_owner(worker.id, "the `turbofan run` that executed it has ended")
        self._triggers.reconcile(tx, worker, ())
        self._watchers.reconcile(tx, worker, ())
        self._timetables.take_back(worker)
        tx.flush()
        self._callbacks.reconcile(tx, worker, set())
        tx.changed = True

    def update_routes(self, tx: Transaction) -> None:
        present = [worker for worker in self._roster.workers.values() if worker.takes_work]
        has_server = tx.options.serving and any(w.info.kind == "server" for w in present)
        every_queue = has_server and not self._dispatcher.uses_broker
        queues = (
            {q for w in present for q in w.info.queues} if self._dispatcher.uses_broker else set()
        )
        if has_server and not tx.engine.world.has_server:
            for dag_id in tx.engine.world.dags:
                self._schedules.poke(dag_id)
        tx.engine.set_workers(
            has_server=has_server,
            owners=[worker.id for worker in present if worker.info.kind == "run"],
            queues=queues,
            every_queue=every_queue,
        )
        self._dispatcher.recall(tx, queues)

    def next_check_in_s(self) -> float:
        is_anyone_away = any(w.sender is None for w in self._roster.workers.values())
        return self._checked_at + CHECK_S - time.monotonic() if is_anyone_away else inf

    def find_lost(self, tx: Transaction) -> None:
        now = time.monotonic()
        if now < self._checked_at + CHECK_S:
            return
        if now - self._checked_at > ABSENCE_S:
            self._listening_since = now
        self._checked_at = now
        for worker in list(self._roster.workers.values()):
            process = worker.info.process
            if worker.is_being_cleaned_up:
                continue
            self._set_aside_if_silent(tx, worker, now)
            if worker.sender is None and process.is_known_dead():
                self._clean_up(tx, worker)
            elif (
                process.is_local
                and tx.connection.dialect.name == "sqlite"
                and worker.info.kind != "remote"
            ):
                # This worker does not kill its tasks when it loses contact, since a laptop may
                # sleep. So it counts as lost only once its process is dead.
                continue
            elif now - worker.seen_at > worker.info.lease_s:
                # After the commit, since a scheduler that was frozen finds every worker silent
                # before it finds itself deposed.
                text = f"Worker {worker.id} on {process.hostname} is silent, so it is lost"
                tx.after_commit.append(partial(log.warning, text))
                if worker.sender:
                    worker.sender.channel.close()
                self.remove(tx, worker, f"its worker was silent for {worker.info.lease_s:.0f} s")

    def _set_aside_if_silent(self, tx: Transaction, worker: KnownWorker, now: float) -> None:
        """A server's worker is handed tasks unasked. One that hangs must not sit on their slots."""
        silent_s = now - max(worker.seen_at, self._listening_since)
        if worker.info.kind == "server" and worker.sender and silent_s > LATE_S:
            host = worker.info.process.hostname
            log.warning("The worker on %s does not answer, and gets no tasks until it does", host)
            worker.sender.channel.close()
            self.disconnect(tx, worker.sender)

    def _clean_up(self, tx: Transaction, worker: KnownWorker) -> None:
        """Make sure that a dead worker's tasks are dead too, before any is tried again."""
        from turbofan.procs.orphans import kill_leftovers

        processes = [i.process for i, attempt in attempts_of(tx, worker) if attempt.claimed]

        def on_killed(killing: asyncio.Future[None]) -> None:
            if not killing.cancelled() and (error := killing.exception()):
                log.error("Cannot end the processes of dead worker %s: %s", worker.id, error)
                worker.is_being_cleaned_up = False
            else:
                self._inbox.submit(partial(self.remove, worker=worker, cause="its worker died"))

        worker.is_being_cleaned_up = True
        asyncio.get_running_loop().run_in_executor(
            None, kill_leftovers, worker.id, list(filter(None, processes))
        ).add_done_callback(on_killed)
