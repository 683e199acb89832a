"""The alarms of runs that have ended, such as the SLA of a run that failed before it was due.

The core has forgotten such a run, so the time is a row, and the run is read back in when it comes.
"""

from datetime import datetime

from turbofan.core.alarms import ring, still_to_ring
from turbofan.core.effects import Effects
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.transaction import Transaction
from turbofan.store.runs import alarms, state_reads

MAX_A_COMMIT = 100


class Alarms:
    def __init__(self, loader: RunLoader) -> None:
        self._loader = loader
        self.next: datetime | None = None

    def load(self, tx: Transaction) -> None:
        self.next = alarms.earliest(tx.connection)

    def observe(self, tx: Transaction, effects: Effects) -> None:
        for run in effects.finished_runs:
            if run.spec.alarms and (times := still_to_ring(run, tx.now)):
                alarms.put(tx.connection, run.id, times)
                self.load(tx)

    def ring_due(self, tx: Transaction) -> None:
        if self.next is None or self.next > tx.now:
            return
        for run_pk in alarms.take_due(tx.connection, tx.now, MAX_A_COMMIT):
            row = state_reads.run_by_pk(tx.connection, run_pk)
            with Blame(row.dag_id, row.run_id):
                ring(tx.engine.world, self._loader.load(tx, row.dag_id, row.run_id))
        self.load(tx)
        tx.flush()
