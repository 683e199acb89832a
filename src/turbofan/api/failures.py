"""How an error becomes a reply."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import DataError
from starlette.requests import ClientDisconnect

from turbofan.errors import (
    Invalid,
    TurbofanError,
    Unauthorized,
)
from turbofan.operations.logins import Throttled


class TooLarge(Invalid):
    """The request is past a stated limit."""

    http_status = 413


class NotAllowed(Invalid):
    """The thing exists, but this cannot be done to it."""

    http_status = 405


class NotAcceptable(Invalid):
    """The reply cannot be given in the format that was asked for."""

    http_status = 406


def unprocessable(message: str, *place: str) -> RequestValidationError:
    """A 422 in the form that a failed check of a parameter or a body has."""
    return RequestValidationError([{"type": "value_error", "loc": place, "msg": message}])


def install(app: FastAPI) -> None:
    @app.exception_handler(TurbofanError)
    async def ours(_request: Request, error: TurbofanError) -> JSONResponse:
        headers = {}
        if isinstance(error, Unauthorized):
            headers["WWW-Authenticate"] = "Bearer"
        if isinstance(error, Throttled):
            headers["Retry-After"] = str(error.wait_s)
        return JSONResponse({"detail": str(error)}, error.http_status, headers)

    @app.exception_handler(RequestValidationError)
    async def malformed(_request: Request, error: RequestValidationError) -> JSONResponse:
        # The input is not echoed, since it may hold a password.
        detail = [{key: fault[key] for key in ("type", "loc", "msg")} for fault in error.errors()]
        return JSONResponse({"detail": detail}, 422)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(_request: Request, _error: ClientDisconnect) -> JSONResponse:
        """Nobody reads this reply, but it keeps a traceback out of the server's log."""
        return JSONResponse({"detail": "The request was cut short."}, 400)

    @app.exception_handler(OverflowError)
    @app.exception_handler(DataError)
    async def unstorable(request: Request, _error: Exception) -> JSONResponse:
        message = "A number, date or text in the request is outside what the store can hold."
        return await malformed(request, unprocessable(message))
