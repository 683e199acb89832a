"""The one HTTP application: the REST API, the workers' link and the web UI."""

from fastapi import FastAPI

from turbofan.api import app as api
from turbofan.operations.backend import Backend
from turbofan.operations.logins import Authenticator
from turbofan.procs.pulses import Pulses
from turbofan.service.probes import Probes
from turbofan.store.database import Database
from turbofan.web import app as web


def create_app(database: Database, pulses: Pulses | None = None) -> FastAPI:
    """With the pulses of the server that it is a part of, it also answers that server's probes."""
    app = FastAPI(openapi_url=None)
    app.state.pulses = pulses
    if pulses:
        app.routes.extend(Probes(database, pulses).routes)
    backend, auth = Backend(database), Authenticator(database)
    api.install(app, backend, auth)
    web.install(app, backend, auth)
    return app
