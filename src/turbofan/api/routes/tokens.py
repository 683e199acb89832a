"""API tokens."""

from msgspec.structs import asdict

from turbofan.api.bodies import Body, Integer
from turbofan.api.context import Asker
from turbofan.api.routing import OURS, Document, Router
from turbofan.operations import users
from turbofan.store.access.users import Role

router = Router(OURS + "/tokens", read=Role.ADMIN, write=Role.ADMIN)


class NewToken(Body):
    name: str
    role: Role = Role.VIEWER
    expires_in_days: Integer | None = None


@router.get("")
def list_tokens(actor: Asker) -> Document:
    tokens = users.list_tokens(actor)
    return {"tokens": tokens, "total_entries": len(tokens)}


@router.post("", status=201)
def create_token(actor: Asker, body: NewToken) -> Document:
    token, text = users.create_token(actor, body.name, body.role, body.expires_in_days)
    return asdict(token) | {"token": text}


@router.delete("/{name}", status=204)
def revoke_token(actor: Asker, name: str) -> None:
    users.revoke_token(actor, name)
