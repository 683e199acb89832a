"""Reading a stored run into memory: at the start, and when a finished run is edited."""

from collections.abc import Collection
from functools import partial
from weakref import WeakValueDictionary

import msgspec

from turbofan.core.model import Backfill, Instance, Run, TaskNode, Version
from turbofan.core.spec import DagSource
from turbofan.errors import Conflict, NotFound
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.transaction import Transaction
from turbofan.store.runs import backfills, state_reads
from turbofan.store.runs.state_reads import RunRow


def find_run(tx: Transaction, dag_id: str, run_id: str) -> RunRow:
    row = state_reads.run_by_id(tx.connection, dag_id, run_id)
    if row is None:
        raise NotFound(
            f"DAG '{dag_id}' has no run '{run_id}'. List its runs: turbofan dags list-runs {dag_id}"
        )
    return row


class RunLoader:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._backfills: WeakValueDictionary[int, Backfill] = WeakValueDictionary()

    def load(self, tx: Transaction, dag_id: str, run_id: str) -> Run:
        """The run in memory. A finished one leaves at the next flush, unless it was reopened."""
        dag = tx.engine.world.dags.get(dag_id)
        if dag and run_id in dag.runs:
            return dag.runs[run_id]
        return self.restore(tx, find_run(tx, dag_id, run_id))

    def restore(self, tx: Transaction, row: RunRow) -> Run:
        run = self._to_run(tx, row)
        tx.engine.restore_run(run, partial(state_reads.instances, tx.connection, tx.cipher))
        return run

    def sample(
        self, tx: Transaction, dag_id: str, run_id: str, apart: Collection[int]
    ) -> tuple[Run, dict[Instance, int]]:
        """A copy of a run that the core does not know, with one instance for each task and state.

        Each comes with the number that it stands for. The map indexes in `apart` are all there.
        """
        run = self._to_run(tx, find_run(tx, dag_id, run_id))
        run.nodes = {
            name: TaskNode(run, vertex) for name, vertex in run.version.graph.tasks.items()
        }
        counts = {}
        census = state_reads.census(tx.connection, run.id, apart)
        for task_id, index, state, halted, count in census:
            if node := run.nodes.get(task_id):
                node.instances[index] = Instance(node, index, 0, state, halted=halted)
                counts[node.instances[index]] = count
        return run, counts

    def detached(self, tx: Transaction, run_pk: int) -> Run:
        """The run if it is in memory, and otherwise a copy that has no task instances."""
        if live := tx.engine.world.runs.get(run_pk):
            return live
        row = state_reads.run_by_pk(tx.connection, run_pk)
        with Blame(row.dag_id, row.run_id):
            return self._to_run(tx, row)

    def backfill(self, tx: Transaction, backfill_id: int) -> Backfill:
        """The one record that all the runs of a backfill share."""
        if known := self._backfills.get(backfill_id):
            return known
        row = backfills.find(tx.connection, backfill_id)
        if row is None:
            raise NotFound(f"There is no backfill {backfill_id}.")
        backfill = Backfill(row.id, row.max_active_runs, row.is_paused, row.run_backwards)
        self._backfills[row.id] = backfill
        return backfill

    def _to_run(self, tx: Transaction, row: RunRow) -> Run:
        dag = tx.engine.dag(row.dag_id)
        if row.version_id is not None:
            graph = self._versions.graph(tx, row.version_id)
            version = Version(
                row.version_id,
                graph.alone(row.only_task) if row.only_task else graph,
                msgspec.convert(row.source, DagSource),
            )
        elif dag.latest:
            version = dag.latest
        else:
            raise Conflict(f"Run '{row.run_id}' was imported, and no served file has its DAG yet.")
        backfill = self.backfill(tx, row.backfill_id) if row.backfill_id else None
        return state_reads.to_run(row, dag, version, backfill)
