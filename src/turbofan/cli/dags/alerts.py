"""`turbofan dags`: the commands about failed callbacks, deadlines and asset watchers."""

from typing import Annotated, Any

import typer

from turbofan.cli import lookup, options, store
from turbofan.cli.logtext import format_lines
from turbofan.cli.options import Format, Output
from turbofan.cli.output import one_line, say, show
from turbofan.operations import callbacks
from turbofan.operations.masking import masker_of
from turbofan.store.assets.watchers import WATCHERS
from turbofan.store.runs.callback_failures import CALLBACK_FAILURES
from turbofan.store.runs.deadlines import DEADLINES

app = typer.Typer()

COLUMNS = ("at", "dag_id", "run_id", "task_id", "map_index", "try_number", "kind", "name", "error")

AnyDag = Annotated[str | None, typer.Argument(metavar="[DAG_ID]")]
AnyRun = Annotated[str | None, typer.Argument(metavar="[RUN]")]
Limit = Annotated[int, typer.Option(min=1, max=options.MAX_INT)]


@app.command()
def list_callback_failures(
    dag_id: AnyDag = None,
    run_name: AnyRun = None,
    log: Annotated[bool, typer.Option("--log", help="With the end of each one's log.")] = False,
    limit: Limit = 100,
    output: Output = Format.TABLE,
) -> None:
    """List the callbacks, notifiers, e-mails and listeners that failed, newest first."""
    wanted = CALLBACK_FAILURES.where(**lookup.scope(dag_id, run_name)).order_by("-at")
    with store.read() as connection:
        found = wanted.fetch(connection, limit)
    rows: list[dict[str, Any]] = [
        {name: getattr(shown.failure, name) for name in COLUMNS}
        | ({"log": format_lines(shown.lines)} if log else {})
        for shown in callbacks.masked(store.backend(), found)
    ]
    if not (log and rows) or output in (Format.JSON, Format.YAML):
        show(rows, output)
        return
    for row in rows:
        subject = " ".join(filter(None, (row["dag_id"], row["run_id"], row["task_id"])))
        say(one_line(f"{subject}: {row['name']}: {row['error']}"))
        say("\n".join(row["log"]) + "\n")


@app.command()
def list_deadlines(
    dag_id: AnyDag = None,
    run_name: AnyRun = None,
    missed: Annotated[bool, typer.Option("--missed", help="Only those that were missed.")] = False,
    limit: Limit = 100,
    output: Output = Format.TABLE,
) -> None:
    """List the deadlines that are still to come and those that were missed, latest first."""
    wanted = DEADLINES.where(**lookup.scope(dag_id, run_name), missed=missed or None)
    with store.read() as connection:
        found = wanted.order_by("-deadline_time").fetch(connection, limit)
    names = ("dag_id", "run_id", "name", "deadline_time", "missed", "why")
    show([{name: getattr(deadline, name) for name in names} for deadline in found], output)


@app.command()
def list_watchers(output: Output = Format.TABLE) -> None:
    """List the asset watchers, each with its state and the last line of its error."""
    with store.read() as connection:
        found = WATCHERS.order_by("asset_name", "name").fetch(connection)
    masker = masker_of(store.backend())
    names = ("asset_name", "name", "classpath", "state", "failed_at")
    rows = [
        {name: getattr(watcher, name) for name in names}
        | {"error": watcher.error and masker.text(watcher.error).strip().rpartition("\n")[2]}
        for watcher in found
    ]
    show(rows, output)
