"""`turbofan tasks`."""

import time
from functools import partial
from typing import Annotated, Literal

import typer
from msgspec.structs import asdict

from turbofan import logs
from turbofan.cli import lookup, options, store
from turbofan.cli.local import rehearse
from turbofan.cli.logtext import format_json, format_lines
from turbofan.cli.options import AnyIndex, DagId, Format, MapIndex, Output, RunName, TaskId, Yes
from turbofan.cli.output import plural, say, show
from turbofan.cli.tasks import questions, startup
from turbofan.cli.tasks.clearing import LatestVersion, OnlyFailed, OnlyRunning, clear_with_consent
from turbofan.core.reasons import Ref, sentence
from turbofan.core.states import FINISHED, TaskState
from turbofan.errors import Invalid, NotFound
from turbofan.operations import clearing, rollup, selection, streams
from turbofan.protocol.commands import Why
from turbofan.store.queries.instances import INSTANCES, InstanceRecord
from turbofan.store.queries.taskdata import FAILED_ITEMS

app = typer.Typer(help="See, clear, mark and test tasks.")

FOLLOW_S = 0.25

Upstream = Annotated[bool, typer.Option("-u", "--upstream", help="Also the tasks before.")]
Downstream = Annotated[bool, typer.Option("-d", "--downstream", help="Also the tasks after.")]


@app.command("list")
def list_(dag_id: DagId, bundles: options.UnusedBundles = None) -> None:
    """List a DAG's tasks."""
    for task_id in sorted(task.task_id for task in lookup.spec(dag_id).tasks):
        say(task_id)


@app.command()
def state(
    dag_id: DagId,
    task_id: TaskId,
    run_name: RunName,
    map_index: MapIndex = -1,
    bundles: options.UnusedBundles = None,
) -> None:
    """Print the state of a task instance, or the one state of a mapped task or a task group."""
    if map_index >= 0:
        found = lookup.instance(dag_id, task_id, run_name, map_index).state
    else:
        run_id = lookup.run(dag_id, run_name).run_id
        found = rollup.of_task_or_group(store.backend(), dag_id, run_id, task_id).state
    say(str(_state(found)))


@app.command()
def states_for_dag_run(dag_id: DagId, run_name: RunName, output: Output = Format.TABLE) -> None:
    """List the task instances of a run."""
    run = lookup.run(dag_id, run_name)
    with store.read() as connection:
        instances = INSTANCES.where(run=run.id).fetch(connection)
    rows = [
        {
            "dag_id": dag_id,
            "logical_date": run.logical_date,
            "task_id": instance.task_id,
            "map_index": instance.map_index,
            "state": _state(instance.state),
            "try_number": instance.try_number,
            "start_date": instance.start_date,
            "end_date": instance.end_date,
        }
        for instance in instances
    ]
    show(rows, output)


@app.command()
def failed_deps(
    dag_id: DagId,
    task_id: TaskId,
    run_name: RunName,
    map_index: MapIndex = -1,
    bundles: options.UnusedBundles = None,
) -> None:
    """Say what a task instance waits for, as `turbofan why` does."""
    instance = lookup.instance(dag_id, task_id, run_name, map_index)
    waiters = store.backend().ask(Why(dag_id, instance.run_id, task_id, map_index))
    nothing = f"{instance.ref} waits for nothing. Its state is {instance.state}."
    say("\n".join(map(sentence, waiters)) or nothing)


@app.command()
def clear(
    dag_id: DagId,
    task_regex: Annotated[
        str | None, typer.Option("-t", "--task-regex", help="Only tasks whose id matches.")
    ] = None,
    start_date: options.StartDate = None,
    end_date: options.EndDate = None,
    run_id: Annotated[str | None, typer.Option(help="Only this run.")] = None,
    map_index: AnyIndex = None,
    upstream: Upstream = False,
    downstream: Downstream = False,
    only_failed: OnlyFailed = False,
    only_running: OnlyRunning = False,
    latest_version: LatestVersion = None,
    dag_regex: Annotated[
        bool, typer.Option("-R", "--dag-regex", help="DAG_ID is a regular expression.")
    ] = False,
    yes: Yes = False,
    bundles: options.Bundles = None,
) -> None:
    """Run task instances again. With no dates or --run-id, that is in every run."""
    pattern = options.pattern(task_regex, "--task-regex") if task_regex else None
    start = options.moment(start_date, "--start-date", store.settings())
    end = options.moment(end_date, "--end-date", store.settings())
    if run_id and not dag_regex:
        run_id = lookup.run(dag_id, run_id).run_id
    actor, clears = store.actor(), []
    for each in lookup.dag_ids(dag_id, dag_regex, bundles):
        run_ids = selection.runs_between(actor.backend, each, start, end)
        chosen = selection.matching(
            actor.backend,
            each,
            [found for found in run_ids if run_id in (None, found)],
            pattern,
            map_index,
            upstream=upstream,
            downstream=downstream,
        )
        clears.append(
            partial(
                clearing.clear,
                actor,
                chosen,
                only_failed=only_failed,
                only_running=only_running,
                latest_version=latest_version,
            )
        )
    clear_with_consent(clears, yes)


@app.command()
def mark(
    dag_id: DagId,
    task_id: TaskId,
    run_name: RunName,
    state: Annotated[Literal["success", "failed", "skipped"], typer.Argument(metavar="STATE")],
    map_index: AnyIndex = None,
    upstream: Upstream = False,
    downstream: Downstream = False,
) -> None:
    """Set a task's state to success, failed or skipped. If it is running, it is stopped."""
    ref = _ref(dag_id, task_id, run_name, map_index)
    chosen = selection.of_ref(ref, upstream=upstream, downstream=downstream)
    touched = clearing.mark(store.actor(), chosen, state)
    going_on = [each for each in touched if each.is_side_effect]
    say(f"Marked {plural(len(touched) - len(going_on), 'task instance')} as {state}.")
    if task_ids := sorted({str(each.ref.task_id) for each in going_on}):
        say(f"The run goes on with these tasks: {', '.join(task_ids)}.")


@app.command("logs")
def show_logs(
    dag_id: DagId,
    task_id: TaskId,
    run_name: RunName,
    map_index: MapIndex = -1,
    try_number: Annotated[
        int | None, typer.Option("--try", min=1, help="Default: the last.")
    ] = None,
    tail: Annotated[int | None, typer.Option("-n", "--tail", min=1, help="The last lines.")] = None,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Until the try ends.")] = False,
    level: Annotated[str | None, typer.Option(help="This level and above.")] = None,
    item: Annotated[int | None, typer.Option(help="The lines of one item of a stream.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON lines.")] = False,
) -> None:
    """Print the log of a try."""
    from turbofan.store.tasks.logs import log_file

    wanted = logs.LogFilter(level and level.lower(), item=item)
    instance = lookup.instance(dag_id, task_id, run_name, map_index)
    number = try_number or max(1, instance.try_number)
    if number > instance.try_number and not (follow and instance.state not in FINISHED):
        raise NotFound(f"{instance.ref} has no try {number}. It is {instance.state}.")
    offset = None
    while True:
        path = log_file(store.database(), dag_id, instance.run_id, task_id, map_index, number)
        if offset is None and tail:
            piece = logs.read_tail(path, tail, wanted)
        else:
            piece = logs.read_after(path, offset or 0, wanted=wanted)
        for text in map(format_json, piece.lines) if as_json else format_lines(piece.lines):
            say(text)
        caught_up = offset is not None and not piece.has_more
        offset = piece.end
        if caught_up and (not follow or _has_ended(instance, number)):
            return
        if caught_up:
            time.sleep(FOLLOW_S)
            instance = lookup.instance(dag_id, task_id, instance.run_id, map_index)


@app.command()
def progress(
    dag_id: DagId,
    task_id: TaskId,
    run_name: RunName,
    map_index: AnyIndex = None,
    output: Output = Format.TABLE,
) -> None:
    """Show how far a stream has come, over all of its shards."""
    run_id = lookup.run(dag_id, run_name).run_id
    found = streams.progress(store.backend(), dag_id, run_id, task_id, map_index)
    names = ("total", "succeeded", "failed", "skipped", "running", "rate")
    notes = {name: getattr(found, name) for name in ("stalled_since", "slowed_to", "paused_until")}
    row = {name: getattr(found, name) for name in names}
    steps = [asdict(step) for step in found.steps]
    if output in (Format.JSON, Format.YAML):
        show([row | notes | {"stalled": bool(found.stalled_since), "steps": steps}], output)
        return
    show([row | {name: note for name, note in notes.items() if note}], output)
    if steps:
        show(steps, output)


@app.command()
def failed_items(
    dag_id: DagId,
    task_id: TaskId,
    run_name: RunName,
    map_index: AnyIndex = None,
    limit: options.Limit = None,
    output: Output = Format.TABLE,
) -> None:
    """List the failed items of a stream."""
    of_task = {"run": lookup.run(dag_id, run_name).id, "task_id": task_id, "map_index": map_index}
    with store.read() as connection:
        missing = f"Run {run_name!r} has no such instance of task {task_id!r}."
        INSTANCES.where(**of_task).require(connection, missing)
        items = FAILED_ITEMS.where(**of_task).fetch(connection, limit)
    step = ("step",) if any(item.step for item in items) else ()
    names = ("map_index", "item", *step, "try_number", "input", "error")
    show([{name: getattr(item, name) for name in names} for item in items], output)


@app.command()
def retry_failed_items(
    dag_id: DagId, task_id: TaskId, run_name: RunName, map_index: AnyIndex = None, yes: Yes = False
) -> None:
    """Run a stream's failed items again, and then the tasks after it."""
    stream = _ref(dag_id, task_id, run_name, map_index)
    retry = partial(clearing.retry_failed_items, store.actor(), stream)
    if not retry(dry_run="counts"):
        raise Invalid(f"Task {task_id!r} has no failed items in run {stream.run_id!r}.")
    clear_with_consent([retry], yes)


app.command("test")(rehearse.test_task)
app.command()(rehearse.render)
app.command()(startup.startup)


def _ref(dag_id: str, task_id: str, run_name: str, map_index: int | None) -> Ref:
    run_id = lookup.run(dag_id, run_name).run_id
    return Ref(dag_id, run_id, task_id, -1 if map_index is None else map_index)


def _state(state: TaskState) -> TaskState | None:
    return None if state is TaskState.NONE else state


def _has_ended(instance: InstanceRecord, try_number: int) -> bool:
    waits_for_retry = instance.state is TaskState.UP_FOR_RETRY and instance.try_number == try_number
    return instance.state in FINISHED or instance.try_number > try_number or waits_for_retry


app.add_typer(questions.app)
