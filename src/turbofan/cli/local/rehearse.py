"""`dags test`, `tasks test` and `tasks render`: trying a DAG's code out in this terminal."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from turbofan.cli import lookup, options, store
from turbofan.cli.local.run import PostMortem, use_path, use_post_mortem
from turbofan.cli.options import Bundles, DagId, MapIndex, RunName, TaskId
from turbofan.cli.output import say
from turbofan.errors import Invalid, NotFound
from turbofan.protocol.commands import TEST_USER, TriggerRun
from turbofan.store.queries.dags import DAGS

if TYPE_CHECKING:
    from datetime import datetime

    from turbofan.cli.local.dagfiles import DagOrigin
    from turbofan.store.queries.runs import RunRecord

DagFile = Annotated[
    Path | None,
    typer.Option(
        "-f", "--dagfile-path", help="Default: where the DAG is served from, or else the bundles."
    ),
]


def test_dag(
    dag_id: DagId,
    logical_date: Annotated[str | None, typer.Argument(metavar="LOGICAL_DATE")] = None,
    file: DagFile = None,
    bundles: Bundles = None,
    conf: options.Conf = None,
    to_waive: Annotated[
        str | None,
        typer.Option(
            "--mark-success-pattern", metavar="REGEX", help="These tasks succeed without running."
        ),
    ] = None,
    use_executor: Annotated[bool, typer.Option("--use-executor", hidden=True)] = False,
    post_mortem: PostMortem = False,
) -> None:
    """Run a DAG once in this terminal, with its logs. The exit status is as for `turbofan run`."""
    from turbofan.cli.local.launch import launch

    trigger = TriggerRun(
        dag_id,
        logical_date=options.moment(logical_date, "LOGICAL_DATE", store.settings()),
        conf=options.json_object(conf, "--conf"),
        user=TEST_USER,
        triggered_by="test",
    )
    waived = options.pattern(to_waive, "--mark-success-pattern") if to_waive else None
    use_post_mortem(post_mortem)
    use_path(file)
    with launch(store.settings()) as launched:
        from turbofan.cli.local.execute import execute
        from turbofan.cli.local.views import LogView

        view = LogView(sys.stdout, store.settings().home)
        ending = execute(
            launched,
            _origin(dag_id, file, bundles),
            trigger,
            view,
            waived=waived,
            dated_now=not logical_date,
        )
    for report in reversed(ending.reports):
        report.summarize(sys.stdout, interrupted=ending.interrupted, quote=False)
    raise typer.Exit(ending.status)


def test_task(
    dag_id: DagId,
    task_id: TaskId,
    run_name: Annotated[
        str | None,
        typer.Argument(metavar="RUN", help="A logical date, or a run whose XComs the task gets."),
    ] = None,
    file: DagFile = None,
    bundles: Bundles = None,
    params: Annotated[
        str | None, typer.Option("-t", "--task-params", metavar="JSON", help="Params to override.")
    ] = None,
    env_vars: Annotated[
        str | None, typer.Option(metavar="JSON", help="Environment variables to set.")
    ] = None,
    map_index: MapIndex = -1,
    post_mortem: PostMortem = False,
) -> None:
    """Run one task in this terminal, whatever its dependencies, and keep no record of it."""
    from turbofan.cli.local.launch import launch

    conf = options.json_object(params, "--task-params")
    environ = {"AIRFLOW_TEST_MODE": "True"} | options.json_object(env_vars, "--env-vars")
    try:
        os.environ.update(environ)
    except (TypeError, ValueError, OSError):
        raise Invalid("--env-vars must map the names of variables to strings.") from None
    use_post_mortem(post_mortem)
    use_path(file)
    with launch(store.settings()) as launched:
        from turbofan.cli.local.execute import execute
        from turbofan.cli.local.views import LogView
        from turbofan.operations import runs
        from turbofan.store.queries.runs import RunRecord

        at = _run_or_date(dag_id, run_name) if run_name else None
        like = at if isinstance(at, RunRecord) else None
        start, end = (like.data_interval_start, like.data_interval_end) if like else (None, None)
        trigger = TriggerRun(
            dag_id,
            logical_date=at.logical_date if isinstance(at, RunRecord) else at,
            data_interval=(start, end) if start and end else None,
            conf=(like.conf if like else {}) | conf,
            user=options.user() if like and like.run_type == "manual" else TEST_USER,
            triggered_by="test",
            only_task=task_id,
            only_map_index=map_index,
            xcoms_from=like.run_id if like else None,
        )
        view = LogView(sys.stdout, store.settings().home)
        ending = execute(launched, _origin(dag_id, file, bundles), trigger, view, dated_now=not at)
    if ending.reports:
        runs.delete(store.actor(), dag_id, [ending.reports[0].run.run_id])
    raise typer.Exit(ending.status)


def render(
    dag_id: DagId,
    task_id: TaskId,
    run_name: RunName,
    file: DagFile = None,
    bundles: Bundles = None,
    map_index: MapIndex = -1,
) -> None:
    """Print a task's template fields as they would be in a run, with secrets masked."""
    from turbofan.cli.local.launch import launch

    use_path(file)
    with launch(store.settings()) as launched:
        from turbofan.cli.local import trials

        at = _run_or_date(dag_id, run_name)
        origin = _origin(dag_id, file, bundles)
        fields = trials.render(launched, origin, dag_id, task_id, map_index, at)
    rule = f"# {'-' * 58}"
    for name, text in fields.items():
        say(f"{rule}\n# property: {name}\n{rule}\n{text}\n")


def _run_or_date(dag_id: str, name: str) -> "RunRecord | datetime":
    try:
        return lookup.find_run(dag_id, name) or options.moment(name, "RUN", store.settings())
    except Invalid:
        raise NotFound(
            f"{name!r} is neither the id of a run of {dag_id!r} nor a date like 2026-01-31."
        ) from None


def _origin(dag_id: str, file: Path | None, bundles: list[str] | None) -> "DagOrigin":
    from turbofan.cli.local.dagfiles import AtPath, AtSource
    from turbofan.cli.local.survey import InBundles

    if file:
        return AtPath(file)
    with store.read() as connection:
        dag = DAGS.where(dag_id=dag_id, bundle_name=bundles, is_stale=False).first(connection)
    return AtSource(dag.source) if dag and dag.source else InBundles(bundles)
