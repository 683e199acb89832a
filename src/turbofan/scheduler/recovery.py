"""Rebuilding memory from the store, which is how every scheduler begins."""

import logging
from functools import partial

from turbofan.scheduler.faults import Blame
from turbofan.scheduler.state import SchedulerState
from turbofan.scheduler.transaction import Transaction
from turbofan.store.cluster import lease
from turbofan.store.runs import quarantine, state_reads

log = logging.getLogger(__name__)


def recover(state: SchedulerState, tx: Transaction) -> None:
    world = tx.engine.world
    state.revision = lease.read(tx.connection).revision
    tx.revision = state.revision + 1
    _set_culprits_aside(state, tx)
    state.pools.load(tx)
    state.catalog.load(tx)
    state.roster.load(tx)
    state.watchers.load(tx)
    state.backfills.load(tx)
    state.alarms.load(tx)
    for row in state_reads.live_runs(tx.connection):
        with Blame(row.dag_id, row.run_id):
            state.loader.restore(tx, row)
    state.callbacks.load(tx, partial(state.loader.detached, tx))
    for attempt_id, instance in list(world.attempts.items()):
        if instance.attempt and not instance.attempt.claimed:
            tx.engine.gone(attempt_id, "the scheduler was restarted")
    tx.flush()


def _set_culprits_aside(state: SchedulerState, tx: Transaction) -> None:
    connection, culprits = tx.connection, state.faults.culprits
    for (dag_id, run_id), cause in culprits.items():
        row = state_reads.run_by_id(connection, dag_id, run_id) if run_id else None
        # Workers are told to kill the run's tasks when they connect.
        if row and quarantine.fail_run(connection, row.id, cause, tx.now, tx.revision):
            log.error("Failing run %s of %s because of %s", run_id, dag_id, cause)
        else:
            # The DAG itself is at fault, or its run was never stored and would be made again.
            log.error("Setting DAG %s aside because of %s", dag_id, cause)
            state.catalog.set_aside(tx, dag_id, cause)
    tx.after_commit.append(culprits.clear)
