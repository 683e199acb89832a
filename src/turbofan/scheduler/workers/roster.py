"""The workers that the scheduler knows, and sending them orders."""

from functools import partial

from turbofan.core.model import Attempt, Instance
from turbofan.protocol import channel as wire
from turbofan.protocol.messages import Order
from turbofan.scheduler.connections import KnownWorker
from turbofan.scheduler.transaction import Transaction
from turbofan.store.cluster import workers


class Roster:
    def __init__(self) -> None:
        self.workers: dict[str, KnownWorker] = {}

    def load(self, tx: Transaction) -> None:
        """Each known worker gets a whole lease to come back in, unless it is seen to be dead."""
        for info, own_dags in workers.read_all(tx.connection):
            self.workers[info.id] = KnownWorker(info, own_dags)

    def takers(self, owner: str | None) -> list[KnownWorker]:
        """The workers that may be given work of a run with this owner."""
        if owner:
            worker = self.workers.get(owner)
            return [worker] if worker and worker.takes_work else []
        return [w for w in self.workers.values() if w.takes_work and w.info.kind == "server"]

    def order(self, tx: Transaction, worker_id: str, order: Order) -> None:
        """Send an order after the commit. A worker that is away is put right when it returns."""
        worker = self.workers.get(worker_id)
        if worker and worker.sender:
            frame = wire.encode_message(0, order)
            tx.after_commit.append(partial(worker.sender.channel.send, frame))


def attempts_of(tx: Transaction, worker: KnownWorker) -> list[tuple[Instance, Attempt]]:
    return [
        (instance, instance.attempt)
        for instance in tx.engine.world.attempts.values()
        if instance.attempt and instance.attempt.worker == worker.id
    ]
