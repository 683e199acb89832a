"""Variables."""

import json
from typing import Annotated, Any

from fastapi import Depends
from pydantic import AfterValidator, Field

from turbofan.api.bodies import UpdateMask
from turbofan.api.bulk import BulkBody
from turbofan.api.context import Asker
from turbofan.api.routing import V2, Document
from turbofan.api.search import Query, Search, patterns, sortable
from turbofan.api.secrets import SecretBody, SecretRoutes, admin_router
from turbofan.operations.secrets import VARIABLES
from turbofan.store.secrets.variables import MAX_KEY_CHARS, Variable

router = admin_router(V2 + "/variables")

_LISTING = Search(patterns("variable_key", "name"), sortable("description", key="name", id="name"))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2)


class VariableBody(SecretBody):
    name: str = Field(alias="key", max_length=MAX_KEY_CHARS)
    value: Annotated[Any, AfterValidator(_as_text)]
    description: str | None = None


@router.get("")
def list_variables(actor: Asker, query: Annotated[Query, Depends(_LISTING)]) -> Document:
    page = SecretRoutes(actor, VARIABLES).page(query)
    return {"variables": [_document(variable) for variable in page.items], **page.totals}


@router.post("", status=201)
def create_variable(actor: Asker, body: VariableBody) -> Document:
    return _document(SecretRoutes(actor, VARIABLES).add(body))


@router.patch("")
def bulk_variables(actor: Asker, body: BulkBody[VariableBody]) -> Document:
    return SecretRoutes(actor, VARIABLES).apply(body)


@router.get("/{key:path}")
def show_variable(actor: Asker, key: str) -> Document:
    return _document(SecretRoutes(actor, VARIABLES).get(key))


@router.patch("/{key:path}")
def patch_variable(
    actor: Asker, key: str, body: VariableBody, update_mask: UpdateMask = None
) -> Document:
    return _document(SecretRoutes(actor, VARIABLES).patch(key, body, update_mask))


@router.delete("/{key:path}", status=204)
def delete_variable(actor: Asker, key: str) -> None:
    SecretRoutes(actor, VARIABLES).delete(key)


def _document(variable: Variable) -> Document:
    return {
        "key": variable.key,
        "value": variable.value,
        "description": variable.description,
        "is_encrypted": True,
        "team_name": None,
    }
