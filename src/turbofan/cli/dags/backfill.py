"""`turbofan backfill`."""

from typing import Annotated, Literal

import typer
from msgspec.structs import asdict

from turbofan.cli import options, store
from turbofan.cli.options import Format, Output
from turbofan.cli.output import plural, say, show, warn
from turbofan.operations import dags
from turbofan.protocol.commands import CreateBackfill
from turbofan.store.queries.dags import get_dag
from turbofan.store.queries.runs import BACKFILLS, backfill_run_counts

app = typer.Typer(help="Run a DAG for a range of past dates.")

BackfillId = Annotated[int, typer.Argument(metavar="ID", min=1, max=options.MAX_INT)]


@app.command()
def create(
    dag_id: Annotated[str, typer.Option()],
    from_date: Annotated[str, typer.Option(metavar="DATE", help="The first logical date.")],
    to_date: Annotated[str, typer.Option(metavar="DATE", help="The last logical date.")],
    dag_run_conf: Annotated[str | None, typer.Option(metavar="JSON")] = None,
    run_backwards: Annotated[bool, typer.Option("--run-backwards", help="Newest first.")] = False,
    max_active_runs: Annotated[int, typer.Option(min=1, max=options.MAX_INT)] = 10,
    reprocess_behavior: Annotated[
        Literal["none", "failed", "completed"],
        typer.Option(help="Which runs that exist already are run again."),
    ] = "none",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the runs.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Have the server run a range of dates."""
    command = CreateBackfill(
        dag_id,
        options.moment(from_date, "--from-date", store.settings()),
        options.moment(to_date, "--to-date", store.settings()),
        reprocess_behavior,
        max_active_runs,
        run_backwards,
        options.json_object(dag_run_conf, "--dag-run-conf"),
    )
    is_listing = dry_run or output in (Format.JSON, Format.YAML)
    slots = dags.preview_backfill(store.actor(), command) if is_listing else []
    if dry_run:
        show([asdict(slot) for slot in slots], output)
        return
    plan = dags.create_backfill(store.actor(), command)
    if is_listing:
        show([{"backfill_id": plan.backfill_id} | asdict(slot) for slot in slots], output)
    else:
        more = " so far. The rest of its range is being listed" if plan.goes_on_after else ""
        say(f"Created backfill {plan.backfill_id} with {plural(len(plan.slots), 'run')}{more}.")
    with store.read() as connection:
        if get_dag(connection, dag_id).is_paused:
            warn(f"The DAG is paused, so the runs wait. Start it: turbofan dags unpause {dag_id}")
    store.warn_if_no_server()


@app.command("list")
def list_(
    dag_id: Annotated[str | None, typer.Option()] = None, output: Output = Format.TABLE
) -> None:
    """List the backfills, newest first."""
    with store.read() as connection:
        found = BACKFILLS.where(dag_id=dag_id).order_by("-id").fetch(connection)
        counts = {backfill.id: backfill_run_counts(connection, backfill) for backfill in found}
    names = ("id", "dag_id", "state", "from_date", "to_date", "is_paused")
    rows = [
        {name: getattr(backfill, name) for name in (*names, "created_at", "completed_at")}
        | {"runs": {state: count for state, count in counts[backfill.id].items() if count}}
        | {"has_unlisted_runs": backfill.has_unlisted_runs}
        for backfill in found
    ]
    show(rows, output)


@app.command()
def pause(backfill_id: BackfillId) -> None:
    """Start no more of a backfill's runs."""
    dags.control_backfill(store.actor(), backfill_id, "pause")
    say(f"Paused backfill {backfill_id}.")


@app.command()
def unpause(backfill_id: BackfillId) -> None:
    """Let a backfill go on."""
    dags.control_backfill(store.actor(), backfill_id, "unpause")
    say(f"Unpaused backfill {backfill_id}.")


@app.command()
def cancel(backfill_id: BackfillId) -> None:
    """End a backfill. Its started runs go on, and the others stay as they were."""
    dags.control_backfill(store.actor(), backfill_id, "cancel")
    say(f"Cancelled backfill {backfill_id}.")
