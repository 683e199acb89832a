"""Health, which needs no login, and the version."""

from importlib.metadata import version

from fastapi import Request

from turbofan import __version__, clock
from turbofan.api.context import Api
from turbofan.api.routing import V2, Document, Router
from turbofan.errors import Unavailable
from turbofan.procs.pulses import Pulse, Pulses
from turbofan.store.cluster import lease
from turbofan.store.queries.admin import WORKERS

health_router = Router(V2, read=None)
router = Router(V2)


@health_router.get("/monitor/health")
def show_health(api: Api, request: Request) -> Document:
    """Asks no other process, so that it answers at once when the scheduler hangs."""
    try:
        with api.read() as connection:
            held = lease.read(connection)
            workers = [worker.info for worker in WORKERS.fetch(connection)]
    except Unavailable:
        return _health(store=False, scheduler=False, worker=False, seen_at=None)
    is_scheduling = bool(
        held.holder
        and held.holder.serving
        and not held.holder.process.is_known_dead()
        and held.renewed_at
        and (clock.now() - held.renewed_at).total_seconds() < lease.TTL_S
    )
    # A server's worker process also runs the triggers and parses the DAG files.
    has_worker = any(w.kind == "server" and not w.process.is_known_dead() for w in workers)
    pulses: Pulses | None = request.app.state.pulses
    has_worker &= not (pulses and pulses.is_late(Pulse.WORKER))
    seen_at = held.renewed_at.isoformat() if held.renewed_at else None
    return _health(True, is_scheduling, is_scheduling and has_worker, seen_at)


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
