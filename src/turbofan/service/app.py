"""The one HTTP application: the REST API, the workers' link and the web UI."""

from urllib.parse import unquote

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from turbofan.api import app as api
from turbofan.operations.backend import Backend
from turbofan.operations.logins import Authenticator
from turbofan.procs.pulses import Pulses
from turbofan.service.probes import Probes
from turbofan.store.database import Database
from turbofan.web import app as web
from turbofan.web import urls


def create_app(database: Database, pulses: Pulses | None = None) -> FastAPI:
    """With the pulses of the server that it is a part of, it also answers that server's probes."""
    app = FastAPI(openapi_url=None)
    app.state.pulses = pulses
    if pulses:
        app.routes.extend(Probes(database, pulses).routes)
    backend, auth = Backend(database), Authenticator(database)
    api.install(app, backend, auth)
    web.install(app, backend, auth)
    if prefix := urls.prefix_in(backend.config):
        app.add_middleware(_without_prefix, prefix)
    return app


def _without_prefix(app: ASGIApp, prefix: str) -> ASGIApp:
    """A proxy may pass the prefix on or take it off, and probes and workers may come directly."""
    plain, depth = unquote(prefix), prefix.count("/")

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if f"{scope.get('path')}/".startswith(f"{plain}/"):
            raw_path = b"/" + b"/".join(scope["raw_path"].split(b"/")[depth + 1 :])
            scope = {**scope, "path": scope["path"][len(plain) :] or "/", "raw_path": raw_path}
        await app(scope, receive, send)

    return serve
