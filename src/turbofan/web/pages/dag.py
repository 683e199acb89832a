"""One DAG: its grid, graph, runs, code, docs and details."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse
from msgspec.structs import replace

from turbofan import clock
from turbofan.core.spec import DagSpec, TaskSpec
from turbofan.operations import dags
from turbofan.operations.backend import Definition
from turbofan.operations.dags import runs_to_catch_up
from turbofan.operations.masking import Visible
from turbofan.protocol.commands import Why
from turbofan.protocol.work import MAX_DUE_SLOTS
from turbofan.store.queries import overview
from turbofan.store.queries.dags import DAGS, IMPORT_ERRORS, VERSIONS, DagRecord, get_dag, load_code
from turbofan.store.queries.runs import RUNS
from turbofan.web import reasons, urls
from turbofan.web.graph import Direction
from turbofan.web.outline import Folds, outline
from turbofan.web.pages.browse import ListScope, run_table
from turbofan.web.visit import FORM, Admin, Viewer, Visit

router = APIRouter()

GRID_RUNS = 25
GRID_ROWS = 100
VERSIONS_OFFERED = 50


@dataclass(frozen=True)
class DagView:
    """A DAG as it is served or, if it is not, as it was last seen."""

    visit: Visit
    dag: DagRecord
    definition: Definition | None
    """`None` for a DAG of which only imported history is known."""

    @classmethod
    def load(cls, visit: Visit, dag_id: str) -> "DagView":
        with visit.read() as connection:
            dag = get_dag(connection, dag_id)
            versions = VERSIONS.where(dag_id=dag_id, id=dag.version_id).order_by("-number")
            version = versions.first(connection)
        return cls(visit, dag, visit.backend.definition(version.id) if version else None)

    @property
    def spec(self) -> DagSpec:
        return self.definition.spec if self.definition else DagSpec(self.dag.dag_id)

    def catch_up(self) -> str | None:
        """How many runs unpausing would start, if that is more than one."""
        count = runs_to_catch_up(self.visit.backend, self.spec) if self.dag.is_paused else 0
        return f"{count:,}{' or more' * (count == MAX_DUE_SLOTS)} runs" if count > 1 else None

    def page(self, template: str, **values: Any) -> Response:
        dag = self.dag
        with self.visit.read() as connection:
            unfinished = overview.unfinished_runs(connection, [dag.dag_id])
            latest = overview.recent_runs(connection, dag.dag_id, 1)
            broken = dag.has_import_errors and IMPORT_ERRORS.where(
                bundle_name=dag.bundle_name, file=dag.file
            ).first(connection)
            neighbours = DAGS.where(bundle_name=dag.bundle_name, dialect=2, is_stale=False)
            warnings = self.spec.warnings_in(
                self.spec.needs_dialect and bool(neighbours.first(connection))
            )
        is_overdue = dag.next_run_after and dag.next_run_after < clock.now() and not dag.is_paused
        waiters = self.visit.ask(Why(dag.dag_id)) if unfinished or is_overdue else None
        return self.visit.page(
            template,
            dag=dag,
            spec=self.spec,
            definition=self.definition,
            unfinished=unfinished,
            latest=latest[0] if latest else None,
            broken=broken,
            warnings=warnings,
            waiters=reasons.notable(waiters or ()),
            **values,
        )


def folds_of(visit: Visit, spec: DagSpec) -> Folds:
    form = visit.form
    return Folds.of(spec, "open" if form.text("q") else form["groups"], form.every("flip"))


def direction_of(visit: Visit) -> Direction | None:
    directions: tuple[Direction, ...] = ("right", "down")
    return visit.form.choice("direction", directions)


@router.get(urls.DAG)
def grid(visit: Viewer, dag_id: str) -> Response:
    view = DagView.load(visit, dag_id)
    runs = visit.rows(RUNS.where(dag_id=dag_id).order_by("-run_after"), GRID_RUNS)
    columns = [(run, visit.tally(run)) for run in reversed(runs.items)]
    # Tasks that the DAG has since lost still have their history.
    past = {task_id for _, tally in columns for task_id in tally.task_ids}
    past -= {task.task_id for task in view.spec.tasks}
    spec = replace(view.spec, tasks=(*view.spec.tasks, *map(TaskSpec, sorted(past))))
    folds = folds_of(visit, spec)
    entries = list(outline(spec, folds, visit.form.text("q")).visible())
    return view.page(
        "dag/grid.html",
        runs=runs,
        columns=columns,
        folds=folds,
        entries=visit.cut(entries, GRID_ROWS, "rows"),
    )


@router.get(urls.DAG + "/graph")
def graph(visit: Viewer, dag_id: str) -> Response:
    view = DagView.load(visit, dag_id)
    folds = folds_of(visit, view.spec)
    drawing = view.definition and visit.site.drawing(
        view.definition.version.id, folds, direction_of(visit)
    )
    return view.page("dag/graph.html", drawing=drawing, folds=folds)


@router.get(urls.DAG + "/runs")
def runs(visit: Viewer, dag_id: str) -> Response:
    view = DagView.load(visit, dag_id)
    return view.page("dag/runs.html", table=run_table(visit, ListScope(dag_id)))


@router.get(urls.DAG + "/code")
def code(visit: Viewer, dag_id: str) -> Response:
    view = DagView.load(visit, dag_id)
    versions = VERSIONS.where(dag_id=dag_id).order_by("-number")
    number = visit.form.integer("version", 1)
    shown = view.definition and view.definition.version
    with visit.read() as connection:
        if number:
            problem = f"DAG {dag_id!r} has no version {number}."
            shown = versions.where(number=number).require(connection, problem)
        offered = versions.fetch(connection, VERSIONS_OFFERED)
        text = load_code(connection, shown.id) if shown else None
    if shown and text:
        text = Visible(visit.actor).code(text, shown)
    return view.page("dag/code.html", shown=shown, versions=offered, code=text)


@router.get(urls.DAG + "/docs")
def docs(visit: Viewer, dag_id: str) -> Response:
    return DagView.load(visit, dag_id).page("dag/docs.html")


@router.get(urls.DAG + "/details")
def details(visit: Viewer, dag_id: str) -> Response:
    return DagView.load(visit, dag_id).page("dag/details.html")


@router.get(urls.DAG + "/tasks")
def tasks(dag_id: str) -> Response:
    return RedirectResponse(urls.dag(dag_id, "graph"), 303)


@router.api_route(urls.DAG + "/delete", methods=FORM)
def delete(visit: Admin, dag_id: str) -> Response:
    with visit.read() as connection:
        dag = get_dag(connection, dag_id)
        run_count = RUNS.where(dag_id=dag_id).count(connection)
    if visit.submitted:
        with visit.form.blaming():
            dags.delete(visit.actor, dag_id)
            return visit.done(urls.page("dags"))
    return visit.page("forms/delete_dag.html", dag=dag, run_count=run_count)
