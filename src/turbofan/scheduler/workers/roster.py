"""The workers that the scheduler knows, and finding out that one is lost."""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from functools import partial
from math import inf

from turbofan.core.model import Attempt, Instance
from turbofan.protocol import channel as wire
from turbofan.protocol.messages import Order
from turbofan.protocol.work import Hello, Kill, WorkerInfo
from turbofan.scheduler.turn import Sender, Turn
from turbofan.store.cluster import roster
from turbofan.store.cluster.roster import OwnDags

log = logging.getLogger(__name__)

PATROL_S = 0.25


@dataclass(eq=False)
class Worker:
    info: WorkerInfo
    own_dags: OwnDags = field(default_factory=dict)
    sender: Sender | None = None
    draining: bool = False
    seen_at: float = field(default_factory=time.monotonic)
    burial: asyncio.Future[None] | None = None

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def takes_work(self) -> bool:
        return self.sender is not None and not self.draining


class Roster:
    def __init__(self, *, tasks_go_to_broker: bool) -> None:
        self.workers: dict[str, Worker] = {}
        self._tasks_go_to_broker = tasks_go_to_broker
        self._patrolled_at = 0.0

    def load(self, turn: Turn) -> None:
        """Each known worker gets a whole lease to come back in, unless it is seen to be dead."""
        for info, own_dags in roster.all_workers(turn.connection):
            self.workers[info.id] = Worker(info, own_dags)

    def takers(self, owner: str | None) -> list[Worker]:
        """The workers that may be given work of a run with this owner."""
        if owner:
            worker = self.workers.get(owner)
            return [worker] if worker and worker.takes_work else []
        return [w for w in self.workers.values() if w.takes_work and w.info.kind == "server"]

    def order(self, turn: Turn, worker_id: str, order: Order) -> None:
        """Send an order after the commit. A worker that is away is put right when it returns."""
        worker = self.workers.get(worker_id)
        if worker and worker.sender:
            frame = wire.encode_message(0, order)
            turn.after_commit.append(partial(worker.sender.channel.send, frame))

    def greet(self, turn: Turn, sender: Sender, hello: Hello) -> None:
        worker = self.workers.get(hello.worker.id)
        if worker is None:
            worker = self.workers[hello.worker.id] = Worker(hello.worker)
            roster.put_worker(turn.connection, worker.info, worker.own_dags)
        elif worker.sender:
            worker.sender.channel.close()
        worker.draining, worker.seen_at = hello.draining, time.monotonic()
        if not sender.is_open:
            worker.sender = None
            self.update_routes(turn)
            return
        worker.sender, sender.worker = sender, worker

        held = set(hello.attempts)
        for _, attempt in attempts_of(turn, worker):
            if attempt.id not in held:
                turn.engine.gone(attempt.id, "its worker no longer has it")
            elif attempt.revoked and not attempt.ran_hooks:
                self.order(turn, worker.id, Kill(attempt.id, attempt.revoked))
        held -= turn.state.callbacks.reconcile(turn, worker, held)
        for attempt_id in held:
            instance = turn.engine.world.attempts.get(attempt_id)
            if (
                not instance
                or not instance.attempt
                or instance.attempt.worker not in (None, worker.id)
            ):
                self.order(turn, worker.id, Kill(attempt_id, "the scheduler has given it up"))
        turn.state.triggers.reconcile(turn, worker, hello.triggers)
        turn.state.plans.take_back(worker)
        self.update_routes(turn)

    def disconnect(self, turn: Turn, sender: Sender) -> None:
        worker = sender.worker
        if worker is None or worker.sender is not sender:
            return
        worker.sender = None
        for _, attempt in attempts_of(turn, worker):
            if not attempt.claimed:
                turn.engine.gone(attempt.id, "its worker went away")
        turn.state.plans.take_back(worker)
        self.update_routes(turn)

    def remove(self, turn: Turn, worker: Worker, cause: str) -> None:
        """Forget a worker that has no process left."""
        if self.workers.get(worker.id) is not worker:
            return
        del self.workers[worker.id]
        if worker.sender:
            worker.sender.worker = None
        roster.delete_worker(turn.connection, worker.id)
        self.update_routes(turn)
        for _, attempt in attempts_of(turn, worker):
            turn.engine.gone(attempt.id, cause)
        if worker.info.kind == "run":
            turn.engine.lose_owner(worker.id, "the `turbofan run` that executed it has ended")
        turn.state.triggers.reconcile(turn, worker, ())
        turn.state.plans.take_back(worker)
        turn.flush()
        turn.state.callbacks.reconcile(turn, worker, set())
        turn.changed = True

    def update_routes(self, turn: Turn) -> None:
        present = [worker for worker in self.workers.values() if worker.takes_work]
        has_server = turn.state.serving and any(w.info.kind == "server" for w in present)
        every_queue = has_server and not self._tasks_go_to_broker
        queues = {q for w in present for q in w.info.queues} if self._tasks_go_to_broker else set()
        if has_server and not turn.engine.world.has_server:
            for dag_id in turn.engine.world.dags:
                turn.state.schedules.poke(dag_id)
        turn.engine.set_workers(
            has_server=has_server,
            owners=[worker.id for worker in present if worker.info.kind == "run"],
            queues=queues,
            every_queue=every_queue,
        )
        turn.state.dispatcher.recall(turn, queues)

    def patrol_in_s(self) -> float:
        is_anyone_away = any(w.sender is None for w in self.workers.values())
        return self._patrolled_at + PATROL_S - time.monotonic() if is_anyone_away else inf

    def patrol(self, turn: Turn) -> None:
        now = time.monotonic()
        if now < self._patrolled_at + PATROL_S:
            return
        self._patrolled_at = now
        for worker in list(self.workers.values()):
            process = worker.info.process
            if worker.burial:
                continue
            if worker.sender is None and process.is_known_dead():
                self._bury(turn, worker)
            elif (
                process.is_local
                and turn.database.engine.name == "sqlite"
                and worker.info.kind != "remote"
            ):
                # It has no watchdog, so it is lost only when it is dead: a laptop may sleep.
                continue
            elif now - worker.seen_at > worker.info.lease_s:
                log.warning("Worker %s on %s is silent, so it is lost", worker.id, process.hostname)
                if worker.sender:
                    worker.sender.channel.close()
                self.remove(turn, worker, f"its worker was silent for {worker.info.lease_s:.0f} s")

    def _bury(self, turn: Turn, worker: Worker) -> None:
        """Make sure that a dead worker's tasks are dead too, before any is tried again."""
        from turbofan.procs.orphans import kill_leftovers

        processes = [i.process for i, attempt in attempts_of(turn, worker) if attempt.claimed]
        submit = turn.state.submit

        def buried(burial: asyncio.Future[None]) -> None:
            if not burial.cancelled() and (error := burial.exception()):
                log.error("Cannot end the processes of dead worker %s: %s", worker.id, error)
                worker.burial = None
            else:
                submit(partial(self.remove, worker=worker, cause="its worker died"))

        worker.burial = asyncio.get_running_loop().run_in_executor(
            None, kill_leftovers, worker.id, list(filter(None, processes))
        )
        worker.burial.add_done_callback(buried)


def attempts_of(turn: Turn, worker: Worker) -> list[tuple[Instance, Attempt]]:
    return [
        (instance, instance.attempt)
        for instance in turn.engine.world.attempts.values()
        if instance.attempt and instance.attempt.worker == worker.id
    ]
