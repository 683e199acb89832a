"""What every route does before its own work: check the login, the query and the body's size."""

import base64
import codecs
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

import msgspec
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from starlette.convertors import IntegerConvertor, register_url_convertor

from turbofan.api.failures import NotAcceptable, TooLarge, unprocessable
from turbofan.api.search import Search
from turbofan.errors import Invalid, Unauthorized
from turbofan.nesting import MAX_DEPTH, is_too_deep
from turbofan.operations.actor import Actor
from turbofan.operations.logins import Authenticator, Identity
from turbofan.store.access.users import Role

V2 = "/api/v2"
OURS = "/api/turbofan"
RUN = "/dags/{dag_id}/dagRuns/{run_id}"
TASK = RUN + "/taskInstances/{task_id}"

MAX_BODY_BYTES = 1024 * 1024
MAX_DATA_BODY_BYTES = 16 * 1024 * 1024
"""For the routes that carry XComs, Variables and Connections."""

Document = dict[str, Any]
Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class _Index(IntegerConvertor):
    """`{name:index}` matches a map index, and so not the words that can stand in its place."""

    regex = "-?[0-9]{1,18}"


register_url_convertor("index", _Index())


class Router:
    """Routes with a common prefix, and the roles that may read and change what is there.

    An endpoint may block. It returns a `Response`, or anything that msgspec can encode. A role of
    `None` needs no login.
    """

    def __init__(
        self,
        prefix: str,
        *,
        read: Role | None = Role.VIEWER,
        write: Role | None = Role.OPERATOR,
        max_body_bytes: int = MAX_BODY_BYTES,
        takes_password: bool = False,
    ) -> None:
        self.prefix = prefix
        self.max_body_bytes = max_body_bytes
        self.takes_password = takes_password
        self.routes: list[APIRoute] = []
        self.get = _Method(self, "GET", read)
        self.post = _Method(self, "POST", write)
        self.put = _Method(self, "PUT", write)
        self.patch = _Method(self, "PATCH", write)
        self.delete = _Method(self, "DELETE", write)


@dataclass(frozen=True)
class _Method:
    router: Router
    name: str
    role: Role | None

    def __call__(
        self, path: str, *, status: int = 200, role: Role | None = None
    ) -> Callable[[Endpoint], Endpoint]:
        def add(endpoint: Endpoint) -> Endpoint:
            handler = _encoding(endpoint, status)
            route = _Route(self.router, role or self.role, self.name, path, handler)
            self.router.routes.append(route)
            return endpoint

        return add


def _encoding(endpoint: Callable[..., Any], status: int) -> Callable[..., Any]:
    @wraps(endpoint)
    def encoding(**arguments: Any) -> Response:
        reply = endpoint(**arguments)
        if isinstance(reply, Response):
            return reply
        if status == 204:
            return Response(status_code=status)
        return Response(msgspec.json.encode(reply), status, media_type="application/json")

    return encoding


class _Route(APIRoute):
    def __init__(
        self,
        router: Router,
        role: Role | None,
        method: str,
        path: str,
        endpoint: Callable[..., Any],
    ) -> None:
        super().__init__(router.prefix + path, endpoint, methods=[method], response_model=None)
        self._router = router
        self._role = role
        self._accepted = {parameter.alias for parameter in self.dependant.query_params}
        for dependency in self.dependant.dependencies:
            if isinstance(dependency.call, Search):
                self._accepted |= dependency.call.parameters

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        # Not a dependency, since FastAPI reads the whole body before it runs those.
        async def guarded(request: Request) -> Response:
            if self._role is not None:
                user = await identify(request, self._router.takes_password)
                actor = Actor(request.app.state.backend, user.name, user.role, "rest_api")
                actor.require(self._role)
                request.state.actor = actor
            self._check_query(request)
            if self.body_field is not None:
                request = await _Parsed.of(request, self._router.max_body_bytes)
            return await handle(request)

        return guarded

    def _check_query(self, request: Request) -> None:
        for name, value in request.query_params.multi_items():
            if name not in self._accepted:
                takes = ", ".join(sorted(self._accepted)) or "none"
                raise Invalid(
                    f"The parameter {name[:100]!r} is not supported here. "
                    f"This route takes: {takes}."
                )
            if "\0" in value:
                raise Invalid(f"The parameter {name!r} contains a NUL character.")
        if "\0" in request.scope["path"]:
            raise Invalid("The path contains a NUL character.")


def negotiate(accept: str, *offered: str) -> str:
    """The first type in an Accept header that is on offer."""
    for choice in (accept or "*/*").split(","):
        wanted = choice.partition(";")[0].strip().lower().rstrip("*/")
        for media_type in offered:
            if media_type.startswith(wanted):
                return media_type
    raise NotAcceptable(f"This route replies with {' or '.join(offered)}.")


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


async def identify(request: Request, takes_password: bool = False) -> Identity:
    return await run_in_threadpool(_identify, request, takes_password)


def _identify(request: Request, takes_password: bool) -> Identity:
    auth: Authenticator = request.app.state.auth
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic" and takes_password:
        try:
            name, _, password = base64.b64decode(credentials).decode().partition(":")
        except ValueError:
            raise Unauthorized("The Authorization header is not valid base64 text.") from None
        user = auth.check_password(name, password, address_of(request), "rest_api").user
        return Identity(user.name, user.role)
    if scheme.lower() != "bearer":
        raise Unauthorized(
            "Send the header 'Authorization: Bearer TOKEN', with an API token or with the token "
            "that POST /auth/token gives."
        )
    owner = auth.owner_of_token(credentials.strip())
    if owner is None:
        raise Unauthorized("The token is wrong, expired or revoked. Log in again.")
    return owner


class _Parsed(Request):
    """A request whose body has been read, and is JSON that the store and the scheduler can take."""

    _content: bytes
    _document: Any

    @classmethod
    async def of(cls, request: Request, max_bytes: int) -> "_Parsed":
        too_large = TooLarge(f"The body is larger than this route's limit of {max_bytes:,} bytes.")
        if int(request.headers.get("Content-Length", 0)) > max_bytes:
            raise too_large
        content = bytearray()
        async for chunk in request.stream():
            content += chunk
            if len(content) > max_bytes:
                raise too_large
        parsed = cls(request.scope, request.receive)
        parsed._content = bytes(content).removeprefix(codecs.BOM_UTF8)
        if parsed._content:
            if "json" not in request.headers.get("Content-Type", "").lower():
                raise unprocessable("Send JSON, with 'Content-Type: application/json'.", "body")
            parsed._document = await run_in_threadpool(_decode, parsed._content)
        return parsed

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._document


def _decode(content: bytes) -> Any:
    too_deep = unprocessable(f"The body is nested more than {MAX_DEPTH} deep.", "body")
    try:
        document = msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise unprocessable(f"The body is not JSON: {error}", "body") from None
    except RecursionError:
        raise too_deep from None
    if is_too_deep(document):
        raise too_deep
    return document
