"""Getting a token."""

from fastapi import Request

from turbofan.api.bodies import Body
from turbofan.api.routing import Document, Router, address_of
from turbofan.errors import Invalid
from turbofan.operations.logins import Authenticator

router = Router("/auth", write=None, max_body_bytes=16 * 1024)


class Credentials(Body):
    username: str
    password: str


@router.post("/token", status=201)
@router.post("/token/cli", status=201)
def create_token(request: Request, body: Credentials) -> Document:
    if not (body.username and body.password):
        raise Invalid("Give both a username and a password.")
    auth: Authenticator = request.app.state.auth
    return {"access_token": auth.login(body.username, body.password, address_of(request))}
