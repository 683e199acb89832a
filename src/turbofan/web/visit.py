"""One request by a signed-in user. Every page takes a `Visit`, and so none can skip the checks."""

import hmac
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import urlencode, urlsplit

from fastapi import Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse
from msgspec import Struct
from sqlalchemy import Connection

from turbofan import clock
from turbofan.errors import Forbidden, Invalid, Unauthorized, Unavailable
from turbofan.masking.masker import Masker
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.operations.logins import Identity
from turbofan.operations.masking import masker_of
from turbofan.operations.rollup import RunRollup
from turbofan.protocol.messages import Repeatable
from turbofan.store.access.users import Role
from turbofan.store.cluster import lease
from turbofan.store.listing import Listing
from turbofan.store.queries.runs import RunRecord
from turbofan.web import urls
from turbofan.web.forms import Form
from turbofan.web.site import Site

R = TypeVar("R")
S = TypeVar("S", bound=Struct)

COOKIE = "turbofan_session"
MAX_FORM_BYTES = 2 * 1024 * 1024
PAGE_SIZE = 50
LAST_PAGE = 100_000


@dataclass(frozen=True)
class Rows(Generic[R]):
    """One page of a list. Lists are not counted, which would cost more than all the rest."""

    items: list[R]
    number: int
    has_more: bool


class Visit:
    def __init__(self, request: Request, user: Identity, form: Form) -> None:
        self.request = request
        self.user = user
        self.form = form
        self.site: Site = request.app.state.site
        self.backend: Backend = self.site.backend
        self.actor = Actor(self.backend, user.name, user.role, "ui")
        self.csrf = hmac.new(request.cookies[COOKIE].encode(), b"csrf", "sha256").hexdigest()
        self.is_post = request.method == "POST"
        self.is_fetch = "x-requested-with" in request.headers
        self.is_operator = user.role.includes(Role.OPERATOR)
        self.is_admin = user.role.includes(Role.ADMIN)
        # Read before the page's own data, so that no change can fall between the two unseen.
        with self.read() as connection:
            held = lease.read(connection)
        self.revision = held.revision
        self.has_scheduler = _is_live(held)
        self._only_run: int | None = None

    @property
    def submitted(self) -> bool:
        """The form has been sent, and nothing that was read from it so far is wrong."""
        return self.is_post and not self.form.errors

    def read(self) -> AbstractContextManager[Connection]:
        return self.backend.read()

    def ask(self, question: Repeatable[R]) -> R | None:
        """What only the scheduler knows. Without one, the page shows what the store has."""
        try:
            return self.site.ask(question, self.revision) if self.has_scheduler else None
        except Unavailable:
            self.has_scheduler = False
            return None

    @cached_property
    def masker(self) -> Masker:
        """For data that belongs to no run."""
        return masker_of(self.backend)

    def tally(self, run: RunRecord) -> RunRollup:
        return self.site.tally(run.id, run.revision)

    def rows(self, listing: Listing[S], size: int = PAGE_SIZE) -> Rows[S]:
        number = self.page_number()
        with self.read() as connection:
            found = listing.fetch(connection, size + 1, (number - 1) * size)
        return Rows(found[:size], number, len(found) > size)

    def cut(self, items: list[R], size: int, name: str = "page") -> Rows[R]:
        number = self.page_number(name)
        return Rows(items[(number - 1) * size : number * size], number, len(items) > number * size)

    def watch_only(self, run: RunRecord) -> None:
        """Nothing outside this run can change the page."""
        self._only_run = run.id

    @property
    def events_url(self) -> str:
        return urls.page("ui", "events", run=self._only_run or 0)

    def here(self, **changes: Any) -> str:
        """This page's address with some query values changed, back at the first page."""
        query = self.request.query_params
        values = {name: query.getlist(name) for name in query if name != "page"} | changes
        given = {name: value for name, value in values.items() if value not in (None, "", [])}
        return self.path + (f"?{urlencode(given, doseq=True)}" if given else "")

    @property
    def path(self) -> str:
        return urls.PREFIX.get() + str(self.request.scope["path"])

    def page(self, template: str, **values: Any) -> HTMLResponse:
        return render(self.request, template, visit=self, form=self.form, **values)

    def done(self, url: str) -> Response:
        """The answer to a form that was accepted. A script decides for itself whether to go."""
        if self.is_fetch:
            return Response(status_code=200, headers={"Location": url})
        return RedirectResponse(url, 303)

    def page_number(self, name: str = "page") -> int:
        return self.form.integer(name, 1, LAST_PAGE) or 1


def _is_live(held: lease.Lease) -> bool:
    """Spares each page the wait for a scheduler that is known to be gone."""
    if held.holder is None or held.renewed_at is None or held.holder.process.is_known_dead():
        return False
    return (clock.now() - held.renewed_at).total_seconds() < lease.TTL_S


def render(request: Request, template: str, **values: Any) -> HTMLResponse:
    site: Site = request.app.state.site
    return HTMLResponse(site.templates.get_template(template).render(values))


async def read_form(request: Request) -> Form:
    """The query string or, if this site's own page sent it, the body."""
    if request.method == "POST":
        _require_same_origin(request)
        body = await request.form(max_files=0, max_part_size=MAX_FORM_BYTES)
        form = Form([(name, str(value)) for name, value in body.multi_items()])
    else:
        form = Form(request.query_params.multi_items())
    if "%00" in request.scope["path"] or any("\0" in value for _, value in form.pairs):
        raise Invalid("The request holds a NUL character, which nothing here can be named or hold.")
    return form


def _require_same_origin(request: Request) -> None:
    """SameSite does not tell ports or sibling hosts apart, and a login has no token yet."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        is_ours = headers["sec-fetch-site"] == "same-origin"
    else:
        is_ours = "origin" not in headers or urlsplit(headers["origin"]).netloc == headers["host"]
    if not is_ours:
        raise Forbidden(
            "This form was sent from another site. Behind a proxy, pass the Host header on."
        )


def _admit(request: Request, form: Form, role: Role) -> Visit:
    site: Site = request.app.state.site
    user = site.auth.owner_of_cookie(request.cookies.get(COOKIE, ""))
    if user is None:
        raise Unauthorized("Sign in to go on.")
    visit = request.state.visit = Visit(request, user, form)
    visit.actor.require(role)
    if visit.is_post and not hmac.compare_digest(form["csrf"].encode(), visit.csrf.encode()):
        raise Forbidden("This form belongs to another session. Reload the page and send it again.")
    return visit


def _needing(role: Role) -> Callable[[Request], Awaitable[Visit]]:
    async def visit(request: Request) -> Visit:
        return await run_in_threadpool(_admit, request, await read_form(request), role)

    return visit


Viewer = Annotated[Visit, Depends(_needing(Role.VIEWER))]
Operator = Annotated[Visit, Depends(_needing(Role.OPERATOR))]
Admin = Annotated[Visit, Depends(_needing(Role.ADMIN))]

FORM = ["GET", "POST"]
"""The methods of a page that shows a form and takes it back."""
