"""Which worker runs the trigger of each deferred task."""

from collections import Counter
from collections.abc import Iterable

from turbofan.core.effects import CancelTrigger
from turbofan.core.model import Deferral, Instance
from turbofan.protocol.work import StartTrigger, StopTrigger
from turbofan.scheduler.connections import KnownWorker
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.sdk.carried import CarriedSecrets
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers import grants
from turbofan.scheduler.workers.roster import Roster


class TriggerPlacement:
    def __init__(self, roster: Roster, secrets: CarriedSecrets) -> None:
        self._roster = roster
        self._secrets = secrets
        self.workers: dict[str, str] = {}
        """The worker of each trigger that has one."""
        self.load: Counter[str] = Counter()
        self._fresh: dict[str, None] = {}
        self._unplaced: dict[str, None] = {}
        """Those that found no worker. They are looked at again when one comes or goes."""

    def add(self, trigger_id: str) -> None:
        self._fresh[trigger_id] = None

    def forget(self, trigger_id: str) -> str | None:
        self._unplaced.pop(trigger_id, None)
        worker_id = self.workers.pop(trigger_id, None)
        if worker_id:
            self.load -= Counter([worker_id])
        return worker_id

    def cancel(self, tx: Transaction, command: CancelTrigger) -> None:
        if worker_id := self.forget(command.trigger_id):
            order = StopTrigger(command.trigger_id, command.by_user)
            self._roster.order(tx, worker_id, order)

    def reconcile(self, tx: Transaction, worker: KnownWorker, running: Iterable[str]) -> None:
        """Adopt the triggers that a worker runs, and find a place for those that it has lost."""
        for trigger_id in [t for t, holder in self.workers.items() if holder == worker.id]:
            self.forget(trigger_id)
            self.add(trigger_id)
        for trigger_id in running:
            if trigger_id in tx.engine.world.triggers and trigger_id not in self.workers:
                self._place(trigger_id, worker)
            else:
                self._roster.order(tx, worker.id, StopTrigger(trigger_id, cancelled=False))
        self._fresh, self._unplaced = self._unplaced | self._fresh, {}

    def assign(self, tx: Transaction) -> None:
        fresh, self._fresh = self._fresh, {}
        for trigger_id in fresh:
            instance = tx.engine.world.triggers.get(trigger_id)
            if not instance or not instance.deferral or trigger_id in self.workers:
                continue
            workers = self._roster.takers(instance.run.owner)
            if not workers:
                self._unplaced[trigger_id] = None
                continue
            worker = min(workers, key=lambda worker: self.load[worker.id])
            self._place(trigger_id, worker)
            with Blame(instance.run.dag_id, instance.run.run_id):
                self._roster.order(
                    tx, worker.id, _order(tx, self._secrets, instance, instance.deferral)
                )

    def _place(self, trigger_id: str, worker: KnownWorker) -> None:
        self.workers[trigger_id] = worker.id
        self.load[worker.id] += 1


def _order(
    tx: Transaction, secrets: CarriedSecrets, instance: Instance, deferral: Deferral
) -> StartTrigger:
    params = instance.run.spec.params if deferral.trigger.template_fields else {}
    return StartTrigger(
        deferral.id,
        grants.key_of(instance),
        instance.try_number,
        instance.run.version.source,
        deferral.trigger,
        secrets.with_grant(tx, instance.run, grants.for_instance(tx, deferral.id, instance)),
        {name: param.default for name, param in params.items() if param.has_default},
    )
