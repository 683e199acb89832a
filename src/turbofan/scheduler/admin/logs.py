"""Takes in the logs that are kept in the store."""

from turbofan.protocol.logs import AppendLog
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.transaction import Transaction
from turbofan.store.tasks import logs


@handles(AppendLog, read_only=True, reads_runs=False)
def append_log(tx: Transaction, chunk: AppendLog) -> None:
    """Also from a try that has been given up: its last lines say what it did meanwhile."""
    dag = tx.engine.world.dags.get(chunk.key.dag_id)
    run = dag.runs.get(chunk.key.run_id) if dag else None
    logs.append(tx.connection, chunk, run.id if run else None)
