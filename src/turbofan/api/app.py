"""The HTTP application: the REST API, the workers' link and the web UI."""

from fastapi import FastAPI, Request, Response
from starlette.routing import Match

from turbofan.api import failures, workers
from turbofan.api.auth import Authenticator
from turbofan.api.context import Backend
from turbofan.api.routes import (
    assets,
    backfills,
    clearing,
    connections,
    dags,
    insight,
    instances,
    login,
    logs,
    marking,
    metrics,
    monitor,
    pools,
    runs,
    sources,
    state_stores,
    streams,
    tasks,
    variables,
    xcoms,
)
from turbofan.api.routing import identify
from turbofan.errors import NotFound
from turbofan.store.database import Database
from turbofan.web import app as web

ROUTERS = (
    login.router,
    monitor.health_router,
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
    insight.router,
    streams.router,
    logs.router,
    xcoms.router,
    clearing.router,
    marking.router,
    instances.router,
)


def create_app(database: Database) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.database = database
    app.state.auth = Authenticator(database)
    app.state.backend = Backend(database)
    failures.install(app)
    app.include_router(workers.router)
    # `include_router` would build each route a second time, which doubles the start-up.
    app.router.routes += [route for router in ROUTERS for route in router.routes]
    app.add_route("/api/{path:path}", _refuse, ["GET", "POST", "PUT", "PATCH", "DELETE"])
    web.install(app)
    return app


async def _refuse(request: Request) -> Response:
    """Keeps the paths that the API does not have from the web UI, whose errors are pages."""
    await identify(request)
    path = request.scope["path"][:200]
    routes = (route for router in ROUTERS for route in router.routes)
    if any(route.matches(request.scope)[0] is Match.PARTIAL for route in routes):
        raise failures.NotAllowed(f"Turbofan does not support {request.method} on {path}.")
    raise NotFound(f"Turbofan's API has no route {path}.")
