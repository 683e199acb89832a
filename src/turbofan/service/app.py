"""The one HTTP application: the REST API, the workers' link and the web UI."""

from fastapi import FastAPI

from turbofan.api import app as api
from turbofan.operations.backend import Backend
from turbofan.operations.logins import Authenticator
from turbofan.store.database import Database
from turbofan.web import app as web


def create_app(database: Database) -> FastAPI:
    app = FastAPI(openapi_url=None)
    backend, auth = Backend(database), Authenticator(database)
    api.install(app, backend, auth)
    web.install(app, backend, auth)
    return app
