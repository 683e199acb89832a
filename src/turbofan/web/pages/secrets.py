"""Variables and Connections. Templates get them only with their secrets masked."""

from functools import partial

from fastapi import APIRouter, Response
from msgspec.structs import replace

from turbofan.errors import Conflict
from turbofan.masking import places
from turbofan.operations.secrets import CONNECTIONS, VARIABLES, S, SecretKind
from turbofan.store.queries.admin import CONNECTION_NAMES, VARIABLE_NAMES
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.variables import Variable
from turbofan.web import urls
from turbofan.web.forms import Form, as_typed
from turbofan.web.secret_text import SecretText
from turbofan.web.visit import FORM, Admin, Visit

router = APIRouter()


@router.get("/variables")
def list_variables(visit: Admin) -> Response:
    rows = visit.rows(VARIABLE_NAMES.where(name_pattern=visit.form.optional("q")))
    shown = VARIABLES.masked(visit.actor, (row.name for row in rows.items))
    masker = visit.backend.secrets.left_by_tasks()
    shown = [replace(variable, value=masker.value(variable.value)) for variable in shown]
    return visit.page("admin/variables.html", rows=rows, variables=shown)


@router.api_route("/variables/new", methods=FORM)
def create_variable(visit: Admin) -> Response:
    return _variable_form(visit, None)


@router.api_route("/variables/edit", methods=FORM)
def edit_variable(visit: Admin) -> Response:
    stored = VARIABLES.get(visit.actor, visit.form["key"])
    return _variable_form(visit, stored)


def _variable_form(visit: Visit, stored: Variable | None) -> Response:
    form, sensitive, before = visit.form, visit.backend.sensitive, stored or Variable("", "")
    key = stored.key if stored else form.text("key", required=visit.is_post)
    # Nothing in the text need give away a secret that a task has stored.
    from_task = visit.backend.secrets.left_by_tasks().known_in(before.masked(sensitive).value)
    find = partial(places.in_setting, sensitive, name=key)
    value = SecretText(
        "value", before.value or "", find, whole=bool(from_task) or sensitive.matches(key)
    )
    if stored:
        form.merge({"description": stored.description}, visit.is_post)
    if visit.is_post:
        typed = value.read(form)
        description = _edited(form, "description", before.description)
        edited = Variable(key, typed if typed or before.value else before.value, description)
        if visit.submitted:
            with form.blaming("value" if stored else "key"):
                _save(visit, VARIABLES, key, stored, edited)
                return visit.done(urls.page("variables"))
    elif stored:
        form.fill({"key": key})
    return visit.page("forms/variable.html", is_new=stored is None, value=value)


@router.api_route("/variables/delete", methods=FORM)
def delete_variable(visit: Admin) -> Response:
    name = visit.form["name"]
    if visit.submitted:
        VARIABLES.delete(visit.actor, name)
        return visit.done(urls.page("variables"))
    return visit.page(
        "forms/delete_secret.html", noun="Variable", name=name, back=urls.page("variables")
    )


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
    form, sensitive, before = visit.form, visit.backend.sensitive, stored or Conn("", "")
    host = SecretText("host", before.host or "", partial(places.in_host, sensitive))
    extra = SecretText("extra", before.extra or "", partial(places.in_setting, sensitive))
    if stored:
        plain = ["conn_type", "description", "schema", "login", "port"] + ["host"] * (
            not host.places
        )
        form.merge({name: getattr(stored, name) for name in plain}, visit.is_post)
    if visit.is_post:
        edited = _read_connection(form, before, host, extra)
        if visit.submitted:
            with form.blaming("conn_id"):
                _save(visit, CONNECTIONS, edited.conn_id, stored, edited)
                return visit.done(urls.page("connections"))
        form.fill({"host": host.shown(form, 0)})
    elif stored:
        form.fill({"conn_id": stored.conn_id})
    return visit.page(
        "forms/connection.html",
        is_new=stored is None,
        has_password=bool(before.password),
        host=host,
        extra=extra,
    )


def _read_connection(form: Form, before: Conn, host: SecretText, extra: SecretText) -> Conn:
    if form["password"] and form.flag("remove_password"):
        form.reject("password", "Enter a new password or remove the old one, but not both.")
    typed = extra.read(form)
    is_same = typed == (before.extra or "")
    conn = Conn(
        form.text("conn_id", required=True),
        form.text("conn_type", required=True),
        description=_edited(form, "description", before.description),
        host=(host.read(form) or None) if host.places else _edited(form, "host", before.host),
        schema=_edited(form, "schema", before.schema),
        login=_edited(form, "login", before.login),
        password=None if form.flag("remove_password") else form["password"] or before.password,
        port=form.integer("port", most=65_535),
        extra=before.extra if is_same else typed.removeprefix("\ufeff") if typed.strip() else None,
    )
    with form.blaming("extra"):
        conn.extras()
    return conn


def _edited(form: Form, name: str, stored: str | None) -> str | None:
    """A field that was left alone keeps its spaces and line ends."""
    return stored if form[name] == as_typed(stored or "") else form.optional(name)


def _save(visit: Visit, kind: SecretKind[S], name: str, stored: S | None, edited: S) -> None:
    def change(current: S) -> S:
        if current != stored:
            raise Conflict(f"{kind.noun} {name!r} has just been changed. Open it again.")
        return edited

    if stored:
        kind.edit(visit.actor, name, change)
    else:
        kind.put(visit.actor, [edited], "fail")


@router.api_route("/connections/delete", methods=FORM)
def delete_connection(visit: Admin) -> Response:
    name = visit.form["name"]
    if visit.submitted:
        CONNECTIONS.delete(visit.actor, name)
        return visit.done(urls.page("connections"))
    return visit.page(
        "forms/delete_secret.html", noun="Connection", name=name, back=urls.page("connections")
    )
