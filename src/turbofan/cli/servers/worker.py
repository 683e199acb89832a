"""`turbofan worker`."""

from pathlib import Path
from typing import Annotated

import typer

from turbofan.errors import Invalid
from turbofan.settings import Settings

MAX_QUEUE_BYTES = 200


def worker(
    server: Annotated[
        list[str], typer.Option(metavar="URL", help="A server. Give each one, or their proxy.")
    ],
    queues: Annotated[
        str | None,
        typer.Option("-q", "--queues", metavar="A,B", help="Default: the default queue."),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option("-c", "--concurrency", min=1, help="Most tasks at once. Default: 16."),
    ] = None,
    dags: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="This machine's copy of the servers' --dags folder."),
    ] = None,
) -> None:
    """Run tasks from Celery queues. Needs TURBOFAN_BROKER_URL and TURBOFAN_WORKER_TOKEN."""
    import asyncio

    from turbofan.executors.remote import work
    from turbofan.service.children import log_to_stderr

    settings = Settings.load()
    if queues is None:
        queues = settings.airflow.get("operators", "default_queue") or "default"
    names = tuple(dict.fromkeys(_split([queues])))
    if not names or any(len(name.encode()) > MAX_QUEUE_BYTES for name in names):
        raise Invalid(f"--queues takes names of 1 to {MAX_QUEUE_BYTES} bytes, like default,gpu.")
    concurrency = concurrency or settings.airflow.integer("celery", "worker_concurrency", 16)
    if concurrency < 1:
        raise Invalid("[celery] worker_concurrency must be at least 1.")
    if dags and not dags.is_dir():
        raise Invalid(f"The DAG folder {dags} does not exist, or is not a folder.")
    log_to_stderr(settings)
    urls = _split(server) or [""]
    asyncio.run(work(settings, urls, names, concurrency, dags.absolute() if dags else None))


def _split(values: list[str]) -> list[str]:
    return [name for value in values for part in value.split(",") if (name := part.strip())]
