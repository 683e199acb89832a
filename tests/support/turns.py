"""The scheduler's handlers on a real store and core, in one transaction and with no process."""

import itertools

from tests.support.core import START
from turbofan.core.graph import Graph
from turbofan.core.model import Version
from turbofan.core.spec import DEFAULT_POOL, DagSource, DagSpec, RunSlot
from turbofan.core.states import RunType
from turbofan.scheduler.faults import Faults
from turbofan.scheduler.runs import assets, create
from turbofan.scheduler.sdk.registry import Caller
from turbofan.scheduler.state import SchedulerState
from turbofan.scheduler.transaction import Transaction
from turbofan.store.dags import catalog
from turbofan.store.runs import state_writes


class Bench:
    def __init__(self, database, connection):
        self.connection = connection
        state = self.state = SchedulerState(database.settings, Faults())
        self.tx = Transaction(
            state.engine, database, state.options, connection, START, 1, self._write
        )
        self.engine = state.engine
        self.engine.tick(START)
        self.engine.set_workers(has_server=True, owners=[], queues=[], every_queue=True)
        self.engine.set_pool(DEFAULT_POOL, 0, include_deferred=False)
        self._ids = itertools.count(1)

    def serve(self, *tasks, dag_id="dag", **options):
        spec = DagSpec(dag_id, tasks, **options)
        catalog.ensure_dag(self.connection, dag_id)
        catalog.update_dag(self.connection, dag_id, is_paused=False)
        self.engine.serve(dag_id, Version(next(self._ids), Graph(spec), DagSource("b", "f.py")))
        self.engine.set_paused(dag_id, False)
        assets.register(self.tx, spec, served=True)

    def run(self, dag_id="dag", logical_date=None):
        run = create.create_run(
            self.tx,
            dag_id,
            run_id=f"run{next(self._ids)}",
            run_type=RunType.MANUAL,
            slot=RunSlot(START, logical_date),
            triggered_by="test",
        )
        self.tx.flush()
        return run

    def ask(self, instance, kind, **fields):
        """Send one of the SDK's requests from a task instance, or with `None` from a parse."""
        caller = instance and Caller(
            "attempt", instance.run, instance.spec.task_id, instance.map_index, instance
        )
        return self.state.sdk.answer(self.tx, caller, {"type": kind, **fields})

    def _write(self, tx):
        effects = self.engine.settle()
        state_writes.write_effects(self.connection, tx.cipher, effects, tx.now, 1)
