"""A DAG's backfills, and the form that starts one."""

from typing import Literal

from fastapi import APIRouter, Response

from turbofan.operations import dags
from turbofan.protocol.commands import CreateBackfill
from turbofan.store.queries.dags import get_dag
from turbofan.store.queries.runs import BACKFILLS, backfill_run_counts, get_backfill
from turbofan.web import urls
from turbofan.web.pages.dag import DagView
from turbofan.web.visit import FORM, Operator, Viewer

router = APIRouter()

REPROCESS: dict[Literal["none", "failed", "completed"], str] = {
    "none": "Missing runs only",
    "failed": "Missing and failed runs",
    "completed": "All runs",
}


@router.get(urls.DAG + "/backfills")
def backfills(visit: Viewer, dag_id: str) -> Response:
    view = DagView.load(visit, dag_id)
    rows = visit.rows(BACKFILLS.where(dag_id=dag_id).order_by("-id"))
    with visit.read() as connection:
        counts = {each.id: backfill_run_counts(connection, each) for each in rows.items}
    return view.page("dag/backfills.html", rows=rows, counts=counts, reprocess=REPROCESS)


@router.api_route(urls.DAG + "/backfills/new", methods=FORM)
def create(visit: Operator, dag_id: str) -> Response:
    form = visit.form
    with visit.read() as connection:
        dag = get_dag(connection, dag_id)
    if not form.pairs:
        form.fill({"max_active_runs": 10})
    start = form.instant("from_date", required=visit.is_post)
    end = form.instant("to_date", required=visit.is_post, is_end=True)
    if start and end and end < start:
        form.reject("to_date", "This is before the start.")
    reprocess = form.choice("reprocess_behavior", list(REPROCESS)) or "none"
    limit = form.integer("max_active_runs", 1, required=True)
    conf = form.json_object("conf")
    forecast = None
    if start and end and limit and not form.errors:
        backwards = form.flag("run_backwards")
        backfill = CreateBackfill(dag_id, start, end, reprocess, limit, backwards, conf)
        with form.blaming():
            if visit.is_post:
                dags.create_backfill(visit.actor, backfill)
                return visit.done(urls.dag(dag_id, "backfills"))
            forecast = dags.forecast_backfill(visit.actor, backfill)
    return visit.page(
        "forms/backfill.html",
        dag=dag,
        forecast=forecast,
        unfinished=dags.unfinished_backfill(visit.backend, dag_id),
        reprocess=REPROCESS,
    )


@router.api_route("/backfills/{backfill_id:int}/cancel", methods=FORM)
def cancel(visit: Operator, backfill_id: int) -> Response:
    with visit.read() as connection:
        backfill = get_backfill(connection, backfill_id)
        queued = backfill_run_counts(connection, backfill)["queued"]
    if visit.submitted:
        with visit.form.blaming():
            dags.control_backfill(visit.actor, backfill_id, "cancel")
            return visit.done(urls.dag(backfill.dag_id, "backfills"))
    return visit.page("forms/cancel_backfill.html", backfill=backfill, queued=queued)


@router.post("/backfills/{backfill_id:int}/pause")
def pause(visit: Operator, backfill_id: int) -> Response:
    with visit.read() as connection:
        backfill = get_backfill(connection, backfill_id)
    is_paused = visit.form.flag("is_paused")
    dags.control_backfill(visit.actor, backfill_id, "pause" if is_paused else "unpause")
    return visit.done(urls.dag(backfill.dag_id, "backfills"))
