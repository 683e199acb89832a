"""The list of DAGs, and the files that failed to load."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from turbofan.core.states import RunState
from turbofan.operations.dags import set_paused
from turbofan.store.queries import overview
from turbofan.store.queries.dags import DAGS, IMPORT_ERRORS, TAGS
from turbofan.store.queries.runs import RUNS
from turbofan.web import urls
from turbofan.web.pages.dag import DagView
from turbofan.web.visit import Operator, Viewer

router = APIRouter()

RECENT_RUNS = 14
ERRORS_IN_PLACE = 3

VIEWS = {
    "active": DAGS.where(is_paused=False),
    "paused": DAGS.where(is_paused=True, is_stale=False),
    "running": DAGS.where(has_run=RUNS.where(state=RunState.RUNNING)),
    "queued": DAGS.where(has_run=RUNS.where(state=RunState.QUEUED)),
    "failed": DAGS.where(last_run_state=RunState.FAILED),
}


@router.get("/")
@router.get("/home")
def home() -> Response:
    return RedirectResponse(urls.page("dags"), 303)


@router.get("/dags")
def dags(visit: Viewer) -> Response:
    form = visit.form
    listing = VIEWS.get(form.choice("show", list(VIEWS)) or "", DAGS)
    rows = visit.rows(
        listing.where(named=form.optional("q"), all_tags=form.every("tags") or None).order_by(
            "is_stale", "dag_id"
        )
    )
    dag_ids = [dag.dag_id for dag in rows.items]
    with visit.read() as connection:
        return visit.page(
            "dags.html",
            rows=rows,
            views=VIEWS,
            all_tags=[tag.name for tag in TAGS.fetch(connection)],
            tags=overview.tags_of(connection, dag_ids),
            missing_pools=overview.missing_pools(connection, dag_ids),
            unfinished=overview.unfinished_runs(connection, dag_ids),
            recent={name: overview.recent_runs(connection, name, RECENT_RUNS) for name in dag_ids},
            broken=IMPORT_ERRORS.order_by("file").fetch(connection, ERRORS_IN_PLACE),
            broken_count=IMPORT_ERRORS.count(connection),
            bundle_errors=overview.bundle_errors(connection),
        )


@router.get("/import_errors")
def import_errors(visit: Viewer) -> Response:
    return visit.page("import_errors.html", rows=visit.rows(IMPORT_ERRORS.order_by("file")))


@router.post(urls.DAG + "/pause")
def pause(visit: Operator, dag_id: str) -> Response:
    is_paused = visit.form.flag("is_paused")
    if not is_paused and not visit.form.flag("confirmed"):
        view = DagView.load(visit, dag_id)
        if due := view.catch_up():
            return visit.page("forms/unpause.html", dag=view.dag, due=due)
    set_paused(visit.actor, [dag_id], is_paused)
    return visit.done(urls.dag(dag_id))
