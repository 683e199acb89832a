"""Adds the REST API and the workers' link to an application."""

from fastapi import FastAPI, Request, Response
from starlette.routing import Match

from turbofan.api import failures, workers
from turbofan.api.routes import (
    alerts,
    assets,
    backfills,
    clearing,
    connections,
    dags,
    deadlines,
    event_logs,
    insight,
    installation,
    instances,
    links,
    login,
    logs,
    marking,
    metrics,
    monitor,
    pools,
    questions,
    runs,
    sources,
    state_stores,
    streams,
    tasks,
    tokens,
    variables,
    xcoms,
)
from turbofan.api.routing import identify
from turbofan.api.search import page_limits
from turbofan.errors import NotFound
from turbofan.operations.backend import Backend
from turbofan.operations.logins import Authenticator

ROUTERS = (
    login.router,
    monitor.router,
    metrics.router,
    assets.router,
    state_stores.router,
    dags.router,
    runs.router,
    tasks.router,
    sources.router,
    pools.router,
    variables.router,
    connections.router,
    backfills.router,
    event_logs.router,
    tokens.router,
    alerts.router,
    questions.router,
    deadlines.router,
    insight.router,
    streams.router,
    installation.router,
    links.router,
    logs.router,
    xcoms.router,
    clearing.router,
    marking.router,
    instances.router,
)


def install(app: FastAPI, backend: Backend, auth: Authenticator) -> None:
    app.state.database = backend.database
    app.state.auth = auth
    app.state.backend = backend
    page_limits(backend.config)  # A wrong setting stops the server now, and not each request.
    failures.install(app)
    app.include_router(workers.router)
    # `include_router` would build each route a second time, which doubles the start-up.
    app.router.routes += [route for router in ROUTERS for route in router.routes]
    app.add_route("/api/{path:path}", _refuse, ["GET", "POST", "PUT", "PATCH", "DELETE"])


async def _refuse(request: Request) -> Response:
    """Keeps the paths that the API does not have from the web UI, whose errors are pages."""
    await identify(request)
    path = request.scope["path"][:200]
    routes = (route for router in ROUTERS for route in router.routes)
    if any(route.matches(request.scope)[0] is Match.PARTIAL for route in routes):
        raise failures.NotAllowed(f"Turbofan does not support {request.method} on {path}.")
    raise NotFound(f"Turbofan's API has no route {path}.")
