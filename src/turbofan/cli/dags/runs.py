"""`turbofan dags`: the commands about runs."""

import json
from functools import partial
from typing import Annotated, Literal

import typer

from turbofan.cli import lookup, options, store
from turbofan.cli.options import DagId, EndDate, Format, Output, RunName, StartDate, Yes
from turbofan.cli.output import plural, say, show, warn
from turbofan.cli.tasks.clearing import LatestVersion, OnlyFailed, OnlyRunning, clear_with_consent
from turbofan.core.reasons import Ref
from turbofan.core.states import RunState, RunType
from turbofan.operations import clearing, runs
from turbofan.protocol.commands import Selection, TriggerRun
from turbofan.store.queries.dags import get_dag
from turbofan.store.queries.runs import RUNS, get_run

app = typer.Typer()


@app.command()
def trigger(
    dag_id: DagId,
    run_id: Annotated[str | None, typer.Option("-r", "--run-id")] = None,
    conf: options.Conf = None,
    logical_date: Annotated[
        str | None, typer.Option("-l", "--logical-date", metavar="DATE", help="Default: none.")
    ] = None,
    exact: Annotated[
        bool, typer.Option("--no-replace-microseconds", help="Keep the date's microseconds.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """Queue a run for the server. To run a DAG right here, see `turbofan run`."""
    date = options.moment(logical_date, "--logical-date", store.settings())
    command = TriggerRun(
        dag_id,
        run_id,
        logical_date=date if exact or date is None else date.replace(microsecond=0),
        conf=options.json_object(conf, "--conf"),
    )
    run_id = runs.trigger(store.actor(), command)
    with store.read() as connection:
        run, dag = get_run(connection, dag_id, run_id), get_dag(connection, dag_id)
    row = {
        "dag_id": dag_id,
        "dag_run_id": run_id,
        "state": run.state,
        "run_type": run.run_type,
        "logical_date": run.logical_date,
        "data_interval_start": run.data_interval_start,
        "data_interval_end": run.data_interval_end,
        "conf": run.conf,
    }
    show([row], output)
    if dag.is_paused:
        warn(f"The DAG is paused, so the run waits. Start it: turbofan dags unpause {dag_id}")
    store.warn_if_no_server()


@app.command()
def list_runs(
    dag_id: DagId,
    state: Annotated[RunState | None, typer.Option(case_sensitive=False)] = None,
    no_backfill: Annotated[bool, typer.Option("--no-backfill", help="Leave those out.")] = False,
    start_date: StartDate = None,
    end_date: EndDate = None,
    limit: options.Limit = None,
    output: Output = Format.TABLE,
) -> None:
    """List a DAG's runs, newest first."""
    wanted = RUNS.where(
        dag_id=dag_id,
        state=state,
        run_type=[t for t in RunType if t is not RunType.BACKFILL] if no_backfill else None,
        logical_date_gte=options.moment(start_date, "--start-date", store.settings()),
        logical_date_lte=options.moment(end_date, "--end-date", store.settings()),
    )
    with store.read() as connection:
        get_dag(connection, dag_id)
        found = wanted.order_by("-run_after").fetch(connection, limit)
    names = ("dag_id", "run_id", "state", "run_after", "logical_date", "start_date", "end_date")
    show([{name: getattr(run, name) for name in names} for run in found], output)


@app.command()
def state(dag_id: DagId, run_name: RunName) -> None:
    """Print a run's state, and its conf if it has one."""
    run = lookup.run(dag_id, run_name)
    say(f"{run.state}, {json.dumps(run.conf)}" if run.conf else run.state)


@app.command()
def clear(
    dag_id: DagId,
    run_id: Annotated[str, typer.Option()],
    only_failed: OnlyFailed = False,
    only_running: OnlyRunning = False,
    latest_version: LatestVersion = None,
    yes: Yes = False,
) -> None:
    """Run a run's tasks again."""
    selection = Selection(dag_id, (lookup.run(dag_id, run_id).run_id,))
    clear_run = partial(
        clearing.clear,
        store.actor(),
        selection,
        only_failed=only_failed,
        only_running=only_running,
        latest_version=latest_version,
    )
    clear_with_consent([clear_run], yes)


@app.command()
def mark(
    dag_id: DagId,
    run_name: RunName,
    state: Annotated[Literal["success", "failed", "queued"], typer.Argument(metavar="STATE")],
) -> None:
    """Set a run's state to success, failed or queued."""
    run_id = lookup.run(dag_id, run_name).run_id
    touched = runs.mark(store.actor(), Ref(dag_id, run_id), state)
    say(f"Marked run {run_id!r} as {state}, which changed {plural(len(touched), 'task')}.")


@app.command()
def cancel(dag_id: DagId, run_name: RunName) -> None:
    """Stop a run's tasks, and mark it as failed."""
    run = lookup.run(dag_id, run_name)
    touched = runs.cancel(store.actor(), Ref(dag_id, run.run_id))
    say(f"Cancelled run {run.run_id!r} and {plural(len(touched), 'task')}.")
