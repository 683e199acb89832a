"""`turbofan serve`."""

from pathlib import Path
from typing import Annotated

import typer

from turbofan.settings import Settings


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

    raise typer.Exit(service.serve(Settings.load(), dags, host, port))
