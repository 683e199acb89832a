"""Which worker runs the trigger of each deferred task."""

from collections import Counter
from collections.abc import Iterable

from turbofan.core.effects import CancelTrigger
from turbofan.core.model import Deferral, Instance
from turbofan.protocol.work import StartTrigger, StopTrigger
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.turn import Turn
from turbofan.scheduler.workers import grants
from turbofan.scheduler.workers.roster import Worker


class Triggers:
    def __init__(self) -> None:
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

    def cancel(self, turn: Turn, command: CancelTrigger) -> None:
        if worker_id := self.forget(command.trigger_id):
            order = StopTrigger(command.trigger_id, command.by_user)
            turn.state.roster.order(turn, worker_id, order)

    def reconcile(self, turn: Turn, worker: Worker, running: Iterable[str]) -> None:
        """Adopt the triggers that a worker runs, and find a place for those that it has lost."""
        for trigger_id in [t for t, holder in self.workers.items() if holder == worker.id]:
            self.forget(trigger_id)
            self.add(trigger_id)
        for trigger_id in running:
            if trigger_id in turn.engine.world.triggers and trigger_id not in self.workers:
                self._place(trigger_id, worker)
            else:
                turn.state.roster.order(turn, worker.id, StopTrigger(trigger_id, cancelled=False))
        self._fresh, self._unplaced = self._unplaced | self._fresh, {}

    def assign(self, turn: Turn) -> None:
        fresh, self._fresh = self._fresh, {}
        for trigger_id in fresh:
            instance = turn.engine.world.triggers.get(trigger_id)
            if not instance or not instance.deferral or trigger_id in self.workers:
                continue
            workers = turn.state.roster.takers(instance.run.owner)
            if not workers:
                self._unplaced[trigger_id] = None
                continue
            worker = min(workers, key=lambda worker: self.load[worker.id])
            self._place(trigger_id, worker)
            with Blame(instance.run.dag_id, instance.run.run_id):
                turn.state.roster.order(turn, worker.id, _order(turn, instance, instance.deferral))

    def _place(self, trigger_id: str, worker: Worker) -> None:
        self.workers[trigger_id] = worker.id
        self.load[worker.id] += 1


def _order(turn: Turn, instance: Instance, deferral: Deferral) -> StartTrigger:
    params = instance.run.spec.params if deferral.trigger.template_fields else {}
    return StartTrigger(
        deferral.id,
        grants.key_of(instance),
        instance.try_number,
        instance.run.version.source,
        deferral.trigger,
        grants.for_instance(turn, deferral.id, instance),
        {name: param.default for name, param in params.items() if param.has_default},
    )
