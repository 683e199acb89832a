"""Health and the version, which need no login, as in Airflow."""

from importlib.metadata import version

from fastapi import Request

from turbofan import __version__
from turbofan.api.context import Api
from turbofan.api.routing import V2, Document, Router
from turbofan.errors import Unavailable
from turbofan.operations import jobs
from turbofan.procs.pulses import Pulse, Pulses
from turbofan.store.cluster import lease

router = Router(V2, read=None)


@router.get("/monitor/health")
def show_health(api: Api, request: Request) -> Document:
    """Asks no other process, so that it answers at once when the scheduler hangs."""
    try:
        with api.read() as connection:
            held = lease.read(connection)
        alive = {job.job_type for job in jobs.alive(api)}
    except Unavailable:
        return _health(store=False, scheduler=False, worker=False, seen_at=None)
    is_scheduling, has_worker = jobs.SCHEDULER in alive, alive.issuperset(jobs.OF_A_WORKER)
    pulses: Pulses | None = request.app.state.pulses
    has_worker &= not (pulses and pulses.is_late(Pulse.WORKER))
    seen_at = held.renewed_at.isoformat() if held.renewed_at else None
    return _health(True, is_scheduling, has_worker, seen_at)


@router.get("/version")
def show_version() -> Document:
    """Clients choose their behaviour by `version`, so it is that of the Airflow that DAGs get."""
    return {"version": version("apache-airflow"), "git_version": f"turbofan-{__version__}"}


def _health(store: bool, scheduler: bool, worker: bool, seen_at: str | None) -> Document:
    def status(is_healthy: bool) -> Document:
        return {"status": "healthy" if is_healthy else "unhealthy"}

    worker_seen_at = seen_at if worker else None
    return {
        "metadatabase": status(store),
        "scheduler": status(scheduler) | {"latest_scheduler_heartbeat": seen_at},
        "triggerer": status(worker) | {"latest_triggerer_heartbeat": worker_seen_at},
        "dag_processor": status(worker) | {"latest_dag_processor_heartbeat": worker_seen_at},
    }
