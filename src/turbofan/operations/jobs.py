"""The parts of the servers that are alive, as the jobs that Airflow's tools ask about."""

from dataclasses import dataclass
from datetime import datetime

from turbofan import clock
from turbofan.operations.backend import Backend
from turbofan.procs.identity import ProcessId
from turbofan.store.cluster import lease
from turbofan.store.queries.admin import WORKERS

SCHEDULER = "SchedulerJob"
OF_A_WORKER = ("TriggererJob", "DagProcessorJob")
"""A server's worker process also runs the triggers and parses the DAG files."""


@dataclass(frozen=True)
class JobStatus:
    job_type: str
    process: ProcessId
    latest_heartbeat: datetime


def alive(backend: Backend) -> list[JobStatus]:
    """Asks no other process, so that it answers at once when the scheduler hangs."""
    with backend.read() as connection:
        held = lease.read(connection)
        workers = [worker.info for worker in WORKERS.fetch(connection)]
    holder, beat = held.holder, held.renewed_at
    if not (holder and holder.serving and beat) or holder.process.is_known_dead():
        return []
    if (clock.now() - beat).total_seconds() >= lease.TTL_S:
        return []
    servers = [w.process for w in workers if w.kind == "server" and not w.process.is_known_dead()]
    others = [JobStatus(kind, process, beat) for process in servers for kind in OF_A_WORKER]
    return [JobStatus(SCHEDULER, holder.process, beat), *others]
