"""Previous runs, which the core may no longer hold: for `depends_on_past`, and for tasks."""

from typing import Any

from turbofan.core.model import Run, TaskNode
from turbofan.core.states import RunState
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.transaction import Transaction
from turbofan.store.runs import backfills, state_reads
from turbofan.store.runs.state_reads import RunRow
from turbofan.store.tasks import history

_OF_LAST_SUCCESS = ("data_interval_start", "data_interval_end", "start_date", "end_date")


class PastRuns:
    def __init__(self) -> None:
        self.changed: set[str] = set()
        """The DAGs in which something happened that `depends_on_past` may be waiting for."""
        self._last_successes: dict[str, dict[int, dict[str, Any]]] = {}
        """By DAG and run."""

    def note_change_of_runs(self, dag_id: str) -> None:
        self.changed.add(dag_id)
        self._last_successes.pop(dag_id, None)

    def last_success(self, tx: Transaction, run: Run) -> dict[str, Any]:
        """The SDK's reply about the latest successful run before this one."""
        if known := self._last_successes.get(run.dag_id, {}).get(run.id):
            return known
        date = run.slot.logical_date
        found = date and history.previous_run(tx.connection, run.dag_id, date, RunState.SUCCESS)
        reply = {name: found and getattr(found, name) for name in _OF_LAST_SUCCESS}
        reply["type"] = "PrevSuccessfulDagRunResult"
        self._last_successes.setdefault(run.dag_id, {})[run.id] = reply
        return reply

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
