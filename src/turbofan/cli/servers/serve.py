"""`turbofan serve`."""

import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from turbofan.settings import Settings, use_dags_at


def serve(
    dags: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The DAG folder. Default: Airflow's configured bundles."),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port to listen on.")] = 8080,
) -> None:
    """Start the scheduler, a worker, the API and the web UI."""
    from turbofan.service import serve as service

    if dags:
        use_dags_at(dags)
    settings = Settings.load()
    if port and not settings.airflow.get("api", "base_url"):
        # For `ti.log_url`. A browser keeps its session for one spelling of the host.
        name = socket.gethostname() if host in ("0.0.0.0", "::") else host
        address = f"[{name}]" if ":" in name else name
        os.environ["AIRFLOW__API__BASE_URL"] = f"http://{address}:{port}"
    raise typer.Exit(service.serve(settings, dags, host, port))
