"""Connections."""

from typing import Annotated

from fastapi import Depends
from msgspec.structs import asdict
from pydantic import AfterValidator, Field

from turbofan.api.bodies import Integer, UpdateMask
from turbofan.api.bulk import BulkBody
from turbofan.api.context import Asker
from turbofan.api.routing import V2, Document
from turbofan.api.search import Query, Search, patterns, sortable
from turbofan.api.secrets import SecretBody, SecretRoutes, admin_router
from turbofan.errors import Forbidden, Invalid
from turbofan.operations.secrets import CONNECTIONS, add_default_connections
from turbofan.store.secrets.connections import Conn

router = admin_router(V2 + "/connections")

_LISTING = Search(
    patterns("connection_id", "name"),
    sortable(
        "conn_type", "description", "host", "port", id="name", conn_id="name", connection_id="name"
    ),
)


def _json_object(extra: str) -> str:
    try:
        Conn("", "", extra=extra).extras()
    except Invalid:
        raise ValueError('extra must be a JSON object as text, like "{\\"key\\": 1}"') from None
    return extra


class ConnectionBody(SecretBody):
    name: str = Field(alias="connection_id", max_length=200, pattern=r"^[\w.-]+$")
    conn_type: str
    description: str | None = None
    host: str | None = None
    login: str | None = None
    database: str | None = Field(None, alias="schema")
    port: Integer | None = None
    password: str | None = None
    extra: Annotated[str, AfterValidator(_json_object)] | None = None


@router.get("")
def list_connections(actor: Asker, query: Annotated[Query, Depends(_LISTING)]) -> Document:
    page = SecretRoutes(actor, CONNECTIONS).page(query)
    return {"connections": [_document(conn) for conn in page.items], **page.totals}


@router.post("", status=201)
def create_connection(actor: Asker, body: ConnectionBody) -> Document:
    return _document(SecretRoutes(actor, CONNECTIONS).add(body))


@router.patch("")
def bulk_connections(actor: Asker, body: BulkBody[ConnectionBody]) -> Document:
    return SecretRoutes(actor, CONNECTIONS).apply(body)


@router.post("/defaults", status=204)
def create_defaults(actor: Asker) -> None:
    add_default_connections(actor)


@router.post("/test")
def refuse_test() -> None:
    """Airflow's answer too, under its default of `[core] test_connection`."""
    raise Forbidden("The server runs no provider's code, so it cannot test a Connection.")


@router.get("/{conn_id:path}")
def show_connection(actor: Asker, conn_id: str) -> Document:
    return _document(SecretRoutes(actor, CONNECTIONS).get(conn_id))


@router.patch("/{conn_id:path}")
def patch_connection(
    actor: Asker, conn_id: str, body: ConnectionBody, update_mask: UpdateMask = None
) -> Document:
    return _document(SecretRoutes(actor, CONNECTIONS).patch(conn_id, body, update_mask))


@router.delete("/{conn_id:path}", status=204)
def delete_connection(actor: Asker, conn_id: str) -> None:
    SecretRoutes(actor, CONNECTIONS).delete(conn_id)


def _document(conn: Conn) -> Document:
    fields = asdict(conn)
    return {"connection_id": fields.pop("conn_id"), **fields, "team_name": None}
