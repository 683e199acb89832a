"""Rebuilding memory from the store: at the start, and for a finished run that is edited."""

import logging
from collections.abc import Collection
from functools import partial

import msgspec

from turbofan.core.model import Backfill, Instance, Node, Run, Version
from turbofan.core.spec import DagSource
from turbofan.errors import Conflict, NotFound
from turbofan.scheduler.admin import catalog
from turbofan.scheduler.faults import Blame
from turbofan.scheduler.turn import Turn
from turbofan.store.cluster import lease
from turbofan.store.runs import backfills, quarantine, state_reads
from turbofan.store.runs.state_reads import RunRow

log = logging.getLogger(__name__)


def recover(turn: Turn) -> None:
    state, world = turn.state, turn.engine.world
    state.revision = lease.read(turn.connection).revision
    turn.revision = state.revision + 1
    _set_culprits_aside(turn)
    state.pools.load(turn)
    state.catalog.load(turn)
    state.roster.load(turn)
    for row in state_reads.live_runs(turn.connection):
        with Blame(row.dag_id, row.run_id):
            _restore(turn, row)
    state.callbacks.load(turn, partial(_detached, turn))
    for attempt_id, instance in list(world.attempts.items()):
        if instance.attempt and not instance.attempt.claimed:
            turn.engine.gone(attempt_id, "the scheduler was restarted")
    turn.flush()


def load_run(turn: Turn, dag_id: str, run_id: str) -> Run:
    """The run in memory. A finished one leaves again at the next flush, unless it was reopened."""
    dag = turn.engine.world.dags.get(dag_id)
    if dag and run_id in dag.runs:
        return dag.runs[run_id]
    return _restore(turn, find_run(turn, dag_id, run_id))


def sample_run(
    turn: Turn, dag_id: str, run_id: str, apart: Collection[int]
) -> tuple[Run, dict[Instance, int]]:
    """A copy of a run that the core does not know, with one instance for each task and state.

    Each comes with the number that it stands for. The map indexes in `apart` are all there.
    """
    run = _to_run(turn, find_run(turn, dag_id, run_id))
    run.nodes = {name: Node(run, vertex) for name, vertex in run.version.graph.tasks.items()}
    counts = {}
    for task_id, index, state, count in state_reads.census(turn.connection, run.id, apart):
        if node := run.nodes.get(task_id):
            node.instances[index] = Instance(node, index, 0, state)
            counts[node.instances[index]] = count
    return run, counts


def find_run(turn: Turn, dag_id: str, run_id: str) -> RunRow:
    row = state_reads.run_by_id(turn.connection, dag_id, run_id)
    if row is None:
        raise NotFound(
            f"DAG '{dag_id}' has no run '{run_id}'. List its runs: turbofan dags list-runs {dag_id}"
        )
    return row


def load_backfill(turn: Turn, backfill_id: int) -> Backfill:
    known = turn.state.backfills
    if backfill_id not in known:
        row = backfills.find(turn.connection, backfill_id)
        if row is None:
            raise NotFound(f"There is no backfill {backfill_id}.")
        known[row.id] = Backfill(row.id, row.max_active_runs, row.is_paused, row.run_backwards)
    return known[backfill_id]


def _set_culprits_aside(turn: Turn) -> None:
    connection, culprits = turn.connection, turn.state.faults.culprits
    for (dag_id, run_id), cause in culprits.items():
        row = state_reads.run_by_id(connection, dag_id, run_id) if run_id else None
        # Its workers are told to kill what they hold of it when they connect.
        if row and quarantine.fail_run(connection, row.id, cause, turn.now, turn.revision):
            log.error("Failing run %s of %s because of %s", run_id, dag_id, cause)
            if row.backfill_id:
                backfills.complete_if_done(connection, row.backfill_id, turn.now)
        else:
            # The turn that made the run has failed too, and its DAG would make another.
            log.error("Setting DAG %s aside because of %s", dag_id, cause)
            catalog.set_aside(turn, dag_id, cause)
    turn.after_commit.append(culprits.clear)


def _restore(turn: Turn, row: RunRow) -> Run:
    run = _to_run(turn, row)
    load = partial(state_reads.instances, turn.connection, turn.database.cipher)
    turn.engine.restore_run(run, load)
    return run


def _detached(turn: Turn, run_pk: int) -> Run:
    if live := turn.engine.world.runs.get(run_pk):
        return live
    row = state_reads.run_by_pk(turn.connection, run_pk)
    with Blame(row.dag_id, row.run_id):
        return _to_run(turn, row)


def _to_run(turn: Turn, row: RunRow) -> Run:
    dag = turn.engine.world.dag(row.dag_id)
    if row.version_id is not None:
        graph = turn.state.catalog.graph(turn, row.version_id)
        version = Version(
            row.version_id,
            graph.alone(row.only_task) if row.only_task else graph,
            msgspec.convert(row.source, DagSource),
        )
    elif dag.latest:
        version = dag.latest
    else:
        raise Conflict(f"Run '{row.run_id}' was imported, and no served file has its DAG yet.")
    backfill = load_backfill(turn, row.backfill_id) if row.backfill_id else None
    return state_reads.to_run(row, dag, version, backfill)
