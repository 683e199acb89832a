"""The inbox of human-in-the-loop tasks, and the form that answers one."""

from fastapi import APIRouter, Response

from turbofan.core.reasons import Ref
from turbofan.operations import questions
from turbofan.store.access.users import Role
from turbofan.store.tasks.questions import QUESTIONS, Question
from turbofan.web import urls
from turbofan.web.params import ParamField, param_fields
from turbofan.web.visit import FORM, Rows, Viewer, Visit

router = APIRouter()


@router.get("/required_actions")
def inbox(visit: Viewer) -> Response:
    wanted = questions.OPEN
    if visit.form.choice("show", ["answered"]):
        wanted = QUESTIONS.where(is_answered=True).order_by("-responded_at")
    rows = visit.rows(wanted.where(dag_id_pattern=visit.form.optional("dag")))
    shown = Rows(questions.visible(visit.actor, rows.items), rows.number, rows.has_more)
    return visit.page("browse/inbox.html", rows=shown)


@router.api_route(urls.TASK + "/required_actions", methods=FORM)
def answer(visit: Viewer, dag_id: str, run_id: str, task_id: str) -> Response:
    """This is where an operator's `generate_link_to_ui()` leads."""
    if visit.is_post:
        visit.actor.require(Role.OPERATOR)
    form = visit.form
    map_index = form.integer("map_index", -1)
    ref = Ref(dag_id, run_id, task_id, -1 if map_index is None else map_index)
    question = questions.find(visit.backend, ref, form.integer("try_number"))
    fields = param_fields(question.params, visit.backend.sensitive)
    chosen = _chosen(visit, question)
    if visit.is_post:
        given = {field.key: field.read(form) for field in fields}
        if visit.submitted:
            with form.blaming():
                questions.answer(visit.actor, question, chosen, given)
                return visit.done(urls.task(ref))
    else:
        form.fill({field.name: _initial(visit, field) for field in fields} | {"zone": ""})
        for field in fields:
            if field.kind == "date-time":
                form.instant(field.name)
    (shown,) = questions.visible(visit.actor, [question])
    return visit.page("forms/answer.html", question=shown, fields=fields, chosen=chosen)


def _chosen(visit: Visit, question: Question) -> list[str]:
    """The form sends numbers, since a browser may alter text. A link has `_options`."""
    form, options = visit.form, question.options
    if visit.is_post:
        return [each for at, each in enumerate(options) if str(at) in form.every("options")]
    linked = [option for option in options if repr(option) in form["_options"]]
    return linked or question.chosen_options or question.defaults or []


def _initial(visit: Visit, field: ParamField) -> object:
    is_plain = field.kind in ("text", "lines", "number", "flag")
    return (is_plain and visit.form[field.key]) or field.initial
