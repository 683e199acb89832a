"""`turbofan dags`: the commands about DAGs themselves."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from turbofan import clock
from turbofan.cli import lookup, options, store
from turbofan.cli.dags import alerts, runs, schedules
from turbofan.cli.dags import files as dag_files
from turbofan.cli.local import rehearse
from turbofan.cli.options import Bundles, DagId, Format, Output, Yes
from turbofan.cli.output import plural, say, show, warn
from turbofan.core.spec import DagSpec
from turbofan.errors import Invalid
from turbofan.operations import dags
from turbofan.store.queries.dags import DAGS, IMPORT_ERRORS, BrokenFile, DagRecord, get_dag

app = typer.Typer(help="See, trigger, pause and test DAGs and their runs.")

COLUMNS = "dag_id,fileloc,owners,is_paused,bundle_name,bundle_version"
SPEC_COLUMNS = ("tags", "max_active_tasks", "max_consecutive_failed_dag_runs", "catchup")

AsPattern = Annotated[
    bool, typer.Option("--treat-dag-id-as-regex", help="DAG_ID is a regular expression.")
]


@app.command("list")
def list_(
    columns: Annotated[str, typer.Option(help="Fields of `dags details`, with commas.")] = COLUMNS,
    bundles: Bundles = None,
    include_stale: Annotated[
        bool, typer.Option("--all", help="Also those that only `turbofan run` or history knows.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """List the DAGs that a server, or `dags reserialize`, has found."""
    names = [name.strip() for name in columns.split(",") if name.strip()]
    with store.read() as connection:
        wanted = DAGS.where(bundle_name=bundles, is_stale=None if include_stale else False)
        found = wanted.fetch(connection)
        unserved = 0 if found else DAGS.where(bundle_name=bundles).count(connection)
        broken = IMPORT_ERRORS.where(bundle_name=bundles).count(connection)
    rows = []
    for dag in found:
        fields = _fields(dag, with_spec=any(name in SPEC_COLUMNS for name in names))
        if unknown := [name for name in names if name not in fields]:
            known = ", ".join(dict.fromkeys([*fields, *SPEC_COLUMNS]))
            raise Invalid(f"There is no column {unknown[0]!r}. The columns are {known}.")
        rows.append({name: fields[name] for name in names})
    show(rows, output)
    if unserved:
        warn(f"No DAG is served. Add --all to list {plural(unserved, 'other')}.")
    if broken:
        warn(f"{plural(broken, 'file')} failed to load. See: turbofan dags list-import-errors")


@app.command()
def details(dag_id: DagId, output: Output = Format.TABLE) -> None:
    """Show a DAG's settings and its next run."""
    with store.read() as connection:
        dag = get_dag(connection, dag_id)
    fields = _fields(dag, with_spec=True)
    if output in (Format.JSON, Format.YAML):
        show([fields], output)
    else:
        show([{"property_name": k, "property_value": v} for k, v in fields.items()], output)


@app.command()
def list_import_errors(
    bundles: Bundles = None,
    local: Annotated[
        bool, typer.Option("-l", "--local", help="Parse the files now, and ignore the store.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """List the files that failed to load. The exit status is 1 if there are any."""
    if local:
        files = [
            BrokenFile(0, file.source.bundle_name, file.source.file, [*file.problems], clock.now())
            for file in dag_files.parse_bundles(bundles, None)
            if file.problems
        ]
    else:
        with store.read() as connection:
            files = IMPORT_ERRORS.where(bundle_name=bundles).fetch(connection)
    if output is Format.TABLE and files:
        say("\n\n".join(f"{file.file} in {file.bundle_name}\n{file.report}" for file in files))
    else:
        rows = [
            {"bundle_name": f.bundle_name, "filepath": f.file, "error": f.report} for f in files
        ]
        show(rows, output)
    raise typer.Exit(1 if files else 0)


@app.command("show")
def show_graph(dag_id: DagId) -> None:
    """Print a DAG's graph in Graphviz's DOT language."""

    def quoted(name: str) -> str:
        return json.dumps(name, ensure_ascii=False)

    say(f"digraph {quoted(dag_id)} {{\n    rankdir=LR\n    node [shape=box, style=rounded]")
    for task in lookup.spec(dag_id).tasks:
        say(f"    {quoted(task.task_id)}")
        for upstream in task.upstream:
            say(f"    {quoted(upstream)} -> {quoted(task.task_id)}")
    say("}")


@app.command()
def pause(
    dag_id: DagId, as_pattern: AsPattern = False, yes: Yes = False, output: Output = Format.TABLE
) -> None:
    """Start no more runs or tasks of a DAG."""
    _set_paused(True, dag_id, as_pattern, yes, output)


@app.command()
def unpause(
    dag_id: DagId, as_pattern: AsPattern = False, yes: Yes = False, output: Output = Format.TABLE
) -> None:
    """Let a DAG run."""
    _set_paused(False, dag_id, as_pattern, yes, output)


@app.command()
def delete(dag_id: DagId, yes: Yes = False) -> None:
    """Delete a DAG's runs, logs and XComs."""
    lookup.dag_ids(dag_id, is_pattern=False)
    options.confirm(f"Delete DAG {dag_id!r} with all of its runs, logs and XComs?", yes)
    dags.delete(store.actor(), dag_id)
    say(f"Deleted the history of DAG {dag_id!r}. It is listed as long as a served file has it.")


app.command()(schedules.next_execution)
app.command("test")(rehearse.test_dag)
app.add_typer(runs.app)
app.add_typer(alerts.app)
app.add_typer(dag_files.app)


def _set_paused(is_paused: bool, text: str, as_pattern: bool, yes: bool, output: Format) -> None:
    ids = lookup.dag_ids(text, as_pattern)
    verb = "Pause" if is_paused else "Unpause"
    options.confirm(f"{verb} {', '.join(ids)}?", yes or not as_pattern)
    dags.set_paused(store.actor(), ids, is_paused)
    show([{"dag_id": dag_id, "is_paused": is_paused} for dag_id in ids], output)


def _fields(dag: DagRecord, with_spec: bool) -> dict[str, Any]:
    fields = {
        "dag_id": dag.dag_id,
        "dag_display_name": dag.display_name,
        "description": dag.description,
        "is_paused": dag.is_paused,
        "is_stale": dag.is_stale,
        "has_import_errors": dag.has_import_errors,
        "owners": dag.owners.split(", ") if dag.owners else [],
        "bundle_name": dag.bundle_name,
        "bundle_version": dag.source and dag.source.bundle_version,
        "fileloc": dag.source and str(Path(dag.source.root or "", dag.source.file)),
        "relative_fileloc": dag.file,
        "last_parsed_time": dag.parsed_at,
        "last_parse_duration": dag.parse_ms and round(dag.parse_ms / 1000, 3),
        "timetable_summary": dag.timetable_summary,
        "timetable_description": dag.timetable_description,
        "next_dagrun_logical_date": dag.next_logical_date,
        "next_dagrun_data_interval_start": dag.next_data_interval_start,
        "next_dagrun_data_interval_end": dag.next_data_interval_end,
        "next_dagrun_run_after": dag.next_run_after,
        "max_active_runs": dag.max_active_runs,
        "dialect": dag.dialect,
    }
    if not with_spec:
        return fields
    spec = lookup.spec(dag.dag_id) if dag.version_id else DagSpec(dag.dag_id)
    values = (spec.tags, spec.max_active_tasks, spec.max_consecutive_failed_runs)
    return fields | dict(zip(SPEC_COLUMNS, (*values, spec.schedule.catchup), strict=True))
