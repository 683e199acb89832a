"""Adds the web UI to an application."""

from pathlib import Path
from urllib.parse import unquote

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import DataError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turbofan.errors import TurbofanError, Unauthorized
from turbofan.operations.backend import Backend
from turbofan.operations.logins import Authenticator
from turbofan.web import urls
from turbofan.web.pages import ROUTERS
from turbofan.web.site import Site
from turbofan.web.visit import MAX_FORM_BYTES, render

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}
TITLES = {403: "Not allowed", 404: "Not found", 503: "Not available", 500: "Something went wrong"}


def install(app: FastAPI, backend: Backend, auth: Authenticator) -> None:
    """Call it last: the UI takes every path that the API has not."""
    ui = FastAPI(openapi_url=None)
    prefix = urls.prefix_in(backend.config)
    sso = None
    if auth.rules.oidc:
        from turbofan.web.sso import SingleSignOn  # Authlib is slow to import.

        cookie_key = backend.database.cipher.derive("single sign-on")
        sso = SingleSignOn(ui, auth.rules.oidc, cookie_key, prefix)
    ui.state.site = Site(backend, auth, sso)
    app.state.feed = ui.state.site.feed
    ui.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    ui.router.routes += [route for router in ROUTERS for route in router.routes]
    ui.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_FORM_BYTES)
    expected = (TurbofanError, HTTPException, RequestValidationError, OverflowError, DataError)
    for kind in (*expected, ClientDisconnect, Exception):
        ui.add_exception_handler(kind, _show_error)
    app.mount("", _guarded(ui, prefix))


def _guarded(ui: ASGIApp, prefix: str) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        # Still encoded, so that a slash in an id does not split it. `urls` decodes each id.
        names = scope["raw_path"].decode("latin-1").strip("/").split("/")
        path = "/" + "/".join(urls.segment(unquote(name)) for name in names)
        urls.PREFIX.set(prefix)
        await ui({**scope, "path": path}, receive, send_with_headers)

    return serve


async def _show_error(request: Request, error: Exception) -> Response:
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    if isinstance(error, Unauthorized):
        back = (
            urls.PREFIX.get() + path + (f"?{query}" if query else "")
            if request.method == "GET"
            else None
        )
        return RedirectResponse(urls.page("login", next=back), 303)
    status, message = _explain(error)
    response = await run_in_threadpool(
        render,
        request,
        "error.html",
        visit=getattr(request.state, "visit", None),
        title=TITLES.get(status, "This cannot be done"),
        message=message,
    )
    response.status_code = status
    return response


def _explain(error: Exception) -> tuple[int, str]:
    match error:
        case TurbofanError():
            return error.http_status, str(error)
        case HTTPException(status_code=404) | RequestValidationError():
            return 404, "There is nothing at this address."
        case HTTPException():
            return error.status_code, error.detail
        case ClientDisconnect():
            return 400, "The request was cut short."
        case OverflowError() | DataError():
            return 400, "A number or date in the request is outside what the store can hold."
        case _:
            return 500, "The server's log has the details."
