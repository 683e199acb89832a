"""Variables and Connections. Templates get them only with their secrets masked."""

from fastapi import APIRouter, Response
from msgspec.structs import asdict, replace

from turbofan.operations.secrets import CONNECTIONS, VARIABLES
from turbofan.store.queries.admin import CONNECTION_NAMES, VARIABLE_NAMES
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.records import IfExists
from turbofan.store.secrets.variables import Variable
from turbofan.web.forms import Form, as_typed
from turbofan.web.visit import FORM, Admin, Visit

router = APIRouter()


@router.get("/variables")
def list_variables(visit: Admin) -> Response:
    rows = visit.rows(VARIABLE_NAMES.where(name_pattern=visit.form.optional("q")))
    shown = VARIABLES.masked(visit.actor, (row.name for row in rows.items))
    return visit.page("admin/variables.html", rows=rows, variables=shown)


@router.api_route("/variables/new", methods=FORM)
def create_variable(visit: Admin) -> Response:
    return _variable_form(visit, None)


@router.api_route("/variables/edit", methods=FORM)
def edit_variable(visit: Admin) -> Response:
    stored = VARIABLES.get(visit.actor, visit.form["key"])
    return _variable_form(visit, stored)


def _variable_form(visit: Visit, stored: Variable | None) -> Response:
    form, sensitive = visit.form, visit.backend.sensitive
    shown = stored and stored.masked(sensitive)
    if visit.is_post:
        key = stored.key if stored else form.text("key", required=True)
        typed = Variable(key, form["value"], form.optional("description"))
        if stored and shown and typed.value == as_typed(shown.value or ""):
            typed = replace(typed, value=stored.value)
        elif stored:
            with form.blaming("value"):
                typed = typed.unmasked(stored, sensitive)
        if visit.submitted:
            with form.blaming("value" if stored else "key"):
                VARIABLES.put(visit.actor, [typed], _if_exists(stored))
                return visit.done("/variables")
    value = sensitive.hide_text(form["value"], form["key"]) if visit.is_post else None
    if shown and not visit.is_post:
        form.fill(asdict(shown))
        value = shown.value
    return visit.page("forms/variable.html", is_new=stored is None, value=value or "")


@router.api_route("/variables/delete", methods=FORM)
def delete_variable(visit: Admin) -> Response:
    name = visit.form["name"]
    if visit.submitted:
        VARIABLES.delete(visit.actor, name)
        return visit.done("/variables")
    return visit.page("forms/delete_secret.html", noun="Variable", name=name, back="/variables")


@router.get("/connections")
def list_connections(visit: Admin) -> Response:
    rows = visit.rows(CONNECTION_NAMES.where(name_pattern=visit.form.optional("q")))
    shown = CONNECTIONS.masked(visit.actor, (row.name for row in rows.items))
    return visit.page("admin/connections.html", rows=rows, connections=shown)


@router.api_route("/connections/new", methods=FORM)
def create_connection(visit: Admin) -> Response:
    return _connection_form(visit, None)


@router.api_route("/connections/edit", methods=FORM)
def edit_connection(visit: Admin) -> Response:
    stored = CONNECTIONS.get(visit.actor, visit.form["conn_id"])
    return _connection_form(visit, stored)


def _connection_form(visit: Visit, stored: Conn | None) -> Response:
    form, sensitive = visit.form, visit.backend.sensitive
    extra = None
    if visit.is_post:
        typed = _read_connection(form)
        # What does not parse cannot be masked. The browser still has it in the field.
        extra = None if "extra" in form.errors else typed.masked(sensitive).extra
        if stored:
            keeps_password = typed.password is None and not form.flag("remove_password")
            with form.blaming("extra"):
                typed = typed.unmasked(stored, sensitive)
            typed = replace(typed, password=stored.password if keeps_password else typed.password)
        if visit.submitted:
            with form.blaming("conn_id"):
                CONNECTIONS.put(visit.actor, [typed], _if_exists(stored))
                return visit.done("/connections")
    elif stored:
        shown = stored.masked(sensitive)
        form.fill(asdict(shown))
        extra = shown.extra
    return visit.page(
        "forms/connection.html",
        is_new=stored is None,
        has_password=bool(stored and stored.password),
        extra=extra or "",
    )


def _if_exists(stored: Variable | Conn | None) -> IfExists:
    return "overwrite" if stored else "fail"


def _read_connection(form: Form) -> Conn:
    form.json_object("extra")
    return Conn(
        form.text("conn_id", required=True),
        form.text("conn_type", required=True),
        description=form.optional("description"),
        host=form.optional("host"),
        schema=form.optional("schema"),
        login=form.optional("login"),
        password=form["password"] or None,
        port=form.integer("port", most=65_535),
        extra=form.text("extra").removeprefix("\ufeff") or None,
    )


@router.api_route("/connections/delete", methods=FORM)
def delete_connection(visit: Admin) -> Response:
    name = visit.form["name"]
    if visit.submitted:
        CONNECTIONS.delete(visit.actor, name)
        return visit.done("/connections")
    return visit.page("forms/delete_secret.html", noun="Connection", name=name, back="/connections")
