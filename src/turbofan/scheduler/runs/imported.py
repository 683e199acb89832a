"""Taking in the history of a DAG from another engine."""

import msgspec

from turbofan.core.spec import RunSlot
from turbofan.protocol.commands import ImportDag
from turbofan.scheduler.admin.catalog import Catalog, require_dag
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs import create
from turbofan.scheduler.runs.depends_on_past import PastRuns
from turbofan.scheduler.runs.schedules import Schedules
from turbofan.scheduler.transaction import Transaction
from turbofan.store.dags import catalog
from turbofan.store.runs import imported


@handles(ImportDag)
def import_dag(
    tx: Transaction,
    command: ImportDag,
    *,
    served: Catalog,
    schedules: Schedules,
    past_runs: PastRuns,
) -> int:
    dag_id, connection = command.dag_id, tx.connection
    catalog.ensure_dag(connection, dag_id)
    added = 0
    for run in command.runs:
        if not create.exists(tx, dag_id, run.slot, run.run_id):
            named = msgspec.structs.replace(run, run_id=create.free_id(tx, dag_id, run.run_id))
            imported.import_run(connection, dag_id, named, tx.now, tx.revision)
            added += 1
    known = msgspec.convert(require_dag(tx, dag_id).last_slot, RunSlot | None)
    slots = filter(None, (known, command.last_scheduled))
    last = max(slots, key=lambda slot: slot.run_after, default=None)
    catalog.update_dag(connection, dag_id, last_slot=last)
    if latest := tx.engine.dag(dag_id).latest:
        schedules.follow(tx, require_dag(tx, dag_id), latest.graph.spec.schedule)
    served.pause(tx, dag_id, command.is_paused)
    past_runs.note_change_of_runs(dag_id)
    return added
