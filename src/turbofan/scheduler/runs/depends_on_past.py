"""`depends_on_past`: telling the core about previous runs, which it may no longer hold."""

from turbofan.core.model import Run, TaskNode
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.transaction import Transaction
from turbofan.store.runs import backfills, state_reads
from turbofan.store.runs.state_reads import RunRow


class PastRuns:
    def __init__(self) -> None:
        self.changed: set[str] = set()
        """The DAGs in which something happened that `depends_on_past` may be waiting for."""

    def answer(self, tx: Transaction) -> bool:
        """Returns whether the core was told anything."""
        changed, self.changed = self.changed, set()
        asking = tx.engine.take_past_questions(changed)
        for run in asking:
            with Blame(run.dag_id, run.run_id):
                _answer(tx, run)
        return bool(asking)


def _answer(tx: Transaction, run: Run) -> None:
    is_first = _opens_backfill(tx, run)
    previous = None if is_first else state_reads.previous_run(tx.connection, run)
    unmet = {
        node.vertex.spec.task_id
        for node in run.past_waiters
        if previous and not _is_met(tx, node, previous)
    }
    tx.engine.set_past(run, previous.run_id if previous else None, unmet)


def _opens_backfill(tx: Transaction, run: Run) -> bool:
    backfill, date = run.backfill, run.slot.logical_date
    if backfill is None or date is None:
        return False
    return not backfills.has_run_before(tx.connection, backfill.id, run.dag_id, date)


def _is_met(tx: Transaction, node: TaskNode, previous: RunRow) -> bool:
    task, connection = node.vertex.spec, tx.connection
    if not state_reads.has_task(connection, previous.id, task.task_id):
        if task.start_date and previous.logical_date < task.start_date:
            return True
        return task.ignore_first_depends_on_past and not state_reads.ran_before(
            connection, node.run, task.task_id
        )
    after = node.vertex.children if task.wait_for_downstream else []
    return not any(
        state_reads.has_unsuccessful(connection, previous.id, vertex.spec.task_id)
        for vertex in (node.vertex, *after)
    )
