"""`turbofan dags`: the commands that parse the DAG files without a server."""

from pathlib import Path
from typing import Annotated

import typer

from turbofan.cli import store
from turbofan.cli.local.run import use_path
from turbofan.cli.options import Bundles, Format, Output
from turbofan.cli.output import plural, say, show, warn
from turbofan.protocol.dags import ParsedFile

app = typer.Typer()

Folder = Annotated[
    Path | None,
    typer.Option("--dags", metavar="DIR", help="Default: Airflow's configured bundles."),
]


@app.command()
def reserialize(bundles: Bundles = None, folder: Folder = None) -> None:
    """Parse the DAG files into the store, as a running server does by itself."""
    # The server may have other folders, whose DAGs would be taken for deleted.
    if store.has_server():
        say("A server is running, and keeps the DAGs up to date.")
        return
    files = parse_bundles(bundles, folder, serve=True)
    say(f"Found {plural(sum(len(f.dags) for f in files), 'DAG')} in {plural(len(files), 'file')}.")
    if broken := sum(bool(file.problems) for file in files):
        warn(f"{plural(broken, 'file')} failed to load. See: turbofan dags list-import-errors")


@app.command()
def report(bundles: Bundles = None, folder: Folder = None, output: Output = Format.TABLE) -> None:
    """Parse the DAG files and show how long each took. The store's DAGs stay as they are."""
    rows = [
        {
            "file": file.source.file,
            "duration": round(file.parse_ms / 1000, 3),
            "dag_num": len(file.dags),
            "task_num": sum(len(dag.tasks) for dag in file.dags),
            "error_num": len(file.problems),
            "dags": sorted(dag.dag_id for dag in file.dags),
        }
        for file in sorted(parse_bundles(bundles, folder), key=lambda file: -file.parse_ms)
    ]
    show(rows, output)


def parse_bundles(
    names: list[str] | None, folder: Path | None, serve: bool = False
) -> list[ParsedFile]:
    from turbofan.cli.local.launch import launch

    use_path(folder)
    with launch(store.settings()) as launched:
        from turbofan.cli.local.survey import InBundles

        return InBundles(names, folder).parse(launched, serve=serve)
