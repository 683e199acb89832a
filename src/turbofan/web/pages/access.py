"""API tokens, and the audit log of everything or of one run."""

from fastapi import APIRouter, Response

from turbofan import clock
from turbofan.operations import audit, users
from turbofan.store.access.audit import AuditEntry
from turbofan.store.access.users import Role
from turbofan.store.listing import Listing
from turbofan.web import urls
from turbofan.web.pages.run import RunView
from turbofan.web.visit import FORM, Admin, Rows, Viewer, Visit

router = APIRouter()


@router.get("/events")
def audit_log(visit: Viewer) -> Response:
    entries = audit.visible_to(visit.actor).where(dag_id_pattern=visit.form.optional("dag"))
    return visit.page("browse/audit.html", rows=_filtered(visit, entries))


@router.get(urls.RUN + "/events")
def audit_log_of_run(visit: Viewer, dag_id: str, run_id: str) -> Response:
    view = RunView.load(visit, dag_id, run_id)
    entries = audit.visible_to(visit.actor).where(dag_id=dag_id, run_id=run_id)
    return view.page("run/audit.html", rows=_filtered(visit, entries))


def _filtered(visit: Visit, entries: Listing[AuditEntry]) -> Rows[AuditEntry]:
    form = visit.form
    wanted = entries.where(
        event_pattern=form.text("q").replace(" ", "_") or None,
        owner_pattern=form.optional("user"),
        at_gte=form.instant("after"),
        at_lte=form.instant("before", is_end=True),
    )
    return visit.rows(wanted.order_by("-id"))


@router.get("/tokens")
def list_tokens(visit: Admin) -> Response:
    return visit.page("admin/tokens.html", tokens=users.list_tokens(visit.actor), now=clock.now())


@router.api_route("/tokens/new", methods=FORM)
def create_token(visit: Admin) -> Response:
    form = visit.form
    if visit.is_post:
        name = form.text("name", required=True)
        role = form.choice("role", list(Role), required=True)
        days = form.integer("days", 1, users.MAX_TOKEN_DAYS)
        if visit.submitted and role:
            with form.blaming():
                token, text = users.create_token(visit.actor, name, role, days)
                return visit.page("forms/token_created.html", token=token, text=text)
    return visit.page("forms/token.html", roles=[(role, role.capitalize()) for role in Role])


@router.api_route("/tokens/revoke", methods=FORM)
def revoke_token(visit: Admin) -> Response:
    if visit.submitted:
        users.revoke_token(visit.actor, visit.form["name"])
        return visit.done(urls.page("tokens"))
    return visit.page("forms/revoke_token.html")
