"""Variables."""

import json
from typing import Annotated, Any

from fastapi import Depends
from pydantic import AfterValidator, Field

from turbofan.api.bodies import UpdateMask
from turbofan.api.bulk import BulkBody
from turbofan.api.context import Api
from turbofan.api.routing import V2, Document
from turbofan.api.search import Query, Search, patterns, sortable
from turbofan.api.secrets import SecretBody, Secrets, admin_router
from turbofan.store.queries.admin import VARIABLE_NAMES
from turbofan.store.secrets import variables
from turbofan.store.secrets.variables import MAX_KEY_CHARS, Variable

router = admin_router(V2 + "/variables")

_LISTING = Search(patterns("variable_key", "name"), sortable("description", key="name", id="name"))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2)


class VariableBody(SecretBody):
    name: str = Field(alias="key", max_length=MAX_KEY_CHARS)
    value: Annotated[Any, AfterValidator(_as_text)]
    description: str | None = None


class _Variables(Secrets[Variable]):
    noun = "Variable"
    record = Variable
    store = variables
    names = VARIABLE_NAMES


@router.get("")
def list_variables(api: Api, query: Annotated[Query, Depends(_LISTING)]) -> Document:
    page = _Variables(api).page(query)
    return {"variables": [_document(variable) for variable in page.items], **page.totals}


@router.post("", status=201)
def create_variable(api: Api, body: VariableBody) -> Document:
    return _document(_Variables(api).add(body))


@router.patch("")
def bulk_variables(api: Api, body: BulkBody[VariableBody]) -> Document:
    return _Variables(api).apply(body)


@router.get("/{key:path}")
def show_variable(api: Api, key: str) -> Document:
    return _document(_Variables(api).get(key))


@router.patch("/{key:path}")
def patch_variable(
    api: Api, key: str, body: VariableBody, update_mask: UpdateMask = None
) -> Document:
    return _document(_Variables(api).patch(key, body, update_mask))


@router.delete("/{key:path}", status=204)
def delete_variable(api: Api, key: str) -> None:
    _Variables(api).delete(key)


def _document(variable: Variable) -> Document:
    return {
        "key": variable.key,
        "value": variable.value,
        "description": variable.description,
        "is_encrypted": True,
        "team_name": None,
    }
