"""`turbofan assets`."""

from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from turbofan.cli import store
from turbofan.cli.options import Format, Output
from turbofan.cli.output import show, warn
from turbofan.core.states import RunType
from turbofan.errors import Invalid, NotFound
from turbofan.operations import runs
from turbofan.operations.assets import producer_of
from turbofan.operations.masking import masker_of
from turbofan.protocol.commands import TriggerRun
from turbofan.store.queries.assets import ALIASES, ASSETS, AssetSummary
from turbofan.store.queries.dags import get_dag

app = typer.Typer(help="See and materialize assets.")

Name = Annotated[str | None, typer.Option()]
Alias = Annotated[bool, typer.Option("--alias", help="Aliases instead of assets.")]


@app.command("list")
def list_(alias: Alias = False, output: Output = Format.TABLE) -> None:
    """List the assets."""
    with store.read() as connection:
        if alias:
            rows = [asdict(each) for each in ALIASES.order_by("name").fetch(connection)]
        else:
            rows = [asdict(each) for each in ASSETS.order_by("name").fetch(connection)]
    names = ("name", "group") if alias else ("name", "uri", "group", "extra")
    _show([{name: row[name] for name in names} for row in rows], output)


@app.command()
def details(
    name: Name = None, uri: Name = None, alias: Alias = False, output: Output = Format.TABLE
) -> None:
    """Show one asset."""
    if not alias:
        _show([asdict(_find(name, uri))], output)
        return
    if not name:
        raise Invalid("Give the alias's --name.")
    with store.read() as connection:
        found = ALIASES.where(name=name).require(connection, f"There is no alias {name!r}.")
    _show([asdict(found)], output)


@app.command()
def materialize(name: Name = None, uri: Name = None, output: Output = Format.TABLE) -> None:
    """Queue a run of the DAG that updates an asset."""
    dag_id = producer_of(store.backend(), _find(name, uri).id)
    run_id = runs.trigger(store.actor(), TriggerRun(dag_id, run_type=RunType.ASSET_MATERIALIZATION))
    show([{"dag_id": dag_id, "dag_run_id": run_id}], output)
    with store.read() as connection:
        if get_dag(connection, dag_id).is_paused:
            warn(f"The DAG is paused, so the run waits. Start it: turbofan dags unpause {dag_id}")
    store.warn_if_no_server()


def _find(name: str | None, uri: str | None) -> AssetSummary:
    if not (name or uri):
        raise Invalid("Give the asset's --name or --uri.")
    with store.read() as connection:
        found = ASSETS.where(name=name, uri=uri).fetch(connection, limit=2)
    if not found:
        raise NotFound(f"There is no asset {name or uri!r}. List them: turbofan assets list")
    if len(found) > 1:
        raise Invalid(f"Several assets match {name or uri!r}. Give both --name and --uri.")
    return found[0]


def _show(rows: list[dict[str, Any]], output: Format) -> None:
    masker = masker_of(store.backend())
    show(
        [row | {"extra": masker.value(row["extra"])} if "extra" in row else row for row in rows],
        output,
    )
