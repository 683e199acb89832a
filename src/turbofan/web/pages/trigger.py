"""The form that starts a run."""

from fastapi import APIRouter, Response

from turbofan import clock
from turbofan.core.reasons import Ref
from turbofan.operations import dags, runs
from turbofan.protocol.commands import TriggerRun
from turbofan.web import urls
from turbofan.web.pages.dag import DagView
from turbofan.web.params import ParamField, param_fields
from turbofan.web.visit import FORM, Operator, Visit

router = APIRouter()


@router.api_route(urls.DAG + "/trigger", methods=FORM)
def trigger(visit: Operator, dag_id: str) -> Response:
    view, form = DagView.load(visit, dag_id), visit.form
    fields = param_fields(view.spec.params, visit.backend.sensitive)
    if not visit.is_post:
        form.fill({field.name: field.initial for field in fields} | {"unpause": True, "zone": ""})
        for field in fields:
            if field.kind == "date-time":
                form.instant(field.name)
    else:
        command = _command(visit, dag_id, fields)
        if visit.submitted:
            with form.blaming():
                run_id = runs.trigger(visit.actor, command)
                if view.dag.is_paused and form.flag("unpause"):
                    dags.set_paused(visit.actor, [dag_id], False)
                return visit.done(urls.run(Ref(dag_id, run_id)))
    return visit.page("forms/trigger.html", dag=view.dag, fields=fields, due=view.catch_up())


def _command(visit: Visit, dag_id: str, fields: list[ParamField]) -> TriggerRun:
    form = visit.form
    conf = form.json_object("conf")
    for field in fields:
        if field.key in conf:
            form.reject("conf", f"{field.key!r} is a param. Set it in its own field.")
        if not field.keeps_secret_default(form):
            conf[field.key] = field.read(form)
    logical_date = form.instant("logical_date")
    if logical_date and form.flag("undated"):
        form.reject("logical_date", "Clear this date, or untick “No logical date”.")
    return TriggerRun(
        dag_id,
        run_id=form.optional("run_id"),
        logical_date=None if form.flag("undated") else logical_date or clock.now(),
        conf=conf,
        note=form.optional("note"),
    )
