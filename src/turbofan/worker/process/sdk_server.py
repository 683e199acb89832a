"""Serves the SDK's supervisor protocol to one process."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from turbofan.errors import Stale, TurbofanError
from turbofan.masking import finding
from turbofan.protocol import control
from turbofan.protocol.secrets import SECRETS_FIELD
from turbofan.worker.logs.output import ProcessOutput
from turbofan.worker.logs.sink import event
from turbofan.worker.process import travelling
from turbofan.worker.process.endpoint import Endpoint

Body = dict[str, Any]
Handler = Callable[[Body, str | None], Awaitable[Body | None] | None]
"""Takes a request and the trigger that it names, if any. Without an awaitable, the reply is
empty and immediate. A `TurbofanError` is a refusal."""


class _Frame(Struct, array_like=True):
    id: int
    body: Body
    carrier: dict[str, str] | None = None


_decode = msgspec.msgpack.Decoder(_Frame).decode


def refuse(body: Body, asker: str | None) -> None:
    raise TurbofanError(f"{body.get('type')} cannot be used here, outside a task or a DAG file.")


class Requests:
    """A process opens one socket for each request that it has in flight."""

    def __init__(self, output: ProcessOutput) -> None:
        self.handler: Handler = refuse
        self._output = output
        self._endpoints: set[Endpoint] = set()
        self._answering: set[asyncio.Task[None]] = set()

    def serve(self, sock: socket.socket) -> None:
        endpoint = Endpoint(
            sock,
            self._on_frame,
            self._endpoints.discard,
            limit=control.MAX_REQUEST_BYTES,
            on_oversize=self._on_oversize,
        )
        self._endpoints.add(endpoint)

    def handle(self, body: Body, asker: str | None) -> Awaitable[Body | None] | None:
        return self.handler(body, asker)

    def close(self) -> None:
        for endpoint in list(self._endpoints):
            endpoint.drain()
            endpoint.close()

    def _on_oversize(self, endpoint: Endpoint, size: int) -> None:
        limit = control.MAX_REQUEST_BYTES
        _reply(endpoint, 0, error=f"A request of {size:,} bytes is over the limit of {limit:,}.")

    def _on_frame(self, endpoint: Endpoint, data: bytearray) -> None:
        try:
            frame = _decode(data)
        except (msgspec.DecodeError, RecursionError, TypeError, ValueError) as error:
            _reply(endpoint, 0, error=f"The request cannot be read: {error}")
            return
        body = frame.body
        if body.get("type") == "MaskSecret":
            masker = self._output.masker
            masker.learn(
                finding.in_call(masker.sensitive, body.get("value"), body.get("name") or None)
            )
            _reply(endpoint, frame.id)
        elif body.get("type") == "ResendLoggingFD":
            ours, theirs = os.pipe()
            self._output.follow(ours, "log")
            endpoint.send(control.frame((frame.id, {"type": "SentFDs", "fds": [theirs]})), [theirs])
        else:
            self._hand_on(endpoint, frame)

    def _hand_on(self, endpoint: Endpoint, frame: _Frame) -> None:
        asker = (frame.carrier or {}).get(control.ATTEMPT_FIELD)
        try:
            if notices := travelling.notices(self._output.masker, frame.body):
                reply: Awaitable[Body | None] | None = self._after_notices(
                    notices, frame.body, asker
                )
            else:
                reply = self.handle(frame.body, asker)
        except TurbofanError as error:
            self._refuse(endpoint, frame, error)
            return
        if reply is None:
            _reply(endpoint, frame.id)
        else:
            task = asyncio.create_task(self._answer(endpoint, frame, reply))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    async def _after_notices(
        self, notices: list[Body], body: Body, asker: str | None
    ) -> Body | None:
        """The scheduler learns of a secret before any data that holds it can be read."""
        for notice in notices:
            # An attempt that was stopped can store nothing, and the request's own answer says so.
            with suppress(Stale):
                if noted := self.handle(notice, asker):
                    await noted
        reply = self.handle(body, asker)
        return await reply if reply else None

    async def _answer(
        self, endpoint: Endpoint, frame: _Frame, reply: Awaitable[Body | None]
    ) -> None:
        try:
            body = await reply
        except TurbofanError as error:
            self._refuse(endpoint, frame, error)
            return
        secrets = travelling.in_reply(self._output.masker.sensitive, body) if body else []
        self._output.masker.learn(secrets)
        # The SDK's models refuse a field that they do not know.
        body = body and {name: value for name, value in body.items() if name != SECRETS_FIELD}
        _reply(endpoint, frame.id, body, secrets=secrets)

    def _refuse(self, endpoint: Endpoint, frame: _Frame, error: TurbofanError) -> None:
        is_lookup = frame.body.get("type") in ("GetVariable", "GetConnection")
        if is_lookup or frame.id == control.NO_REPLY:
            self._output.sink([event(self._output.masker.text(str(error)), "error")])
        if is_lookup:
            # The SDK reads any other error as "not found", and the caller's default would win.
            _reply(endpoint, frame.id, _error("PERMISSION_DENIED", str(error)))
        else:
            _reply(endpoint, frame.id, error=str(error))


def _error(kind: str, message: str) -> Body:
    return {"type": "ErrorResponse", "error": kind, "detail": {"message": message}}


def _reply(
    endpoint: Endpoint,
    id: int,
    body: Body | None = None,
    error: str | None = None,
    secrets: Sequence[str] = (),
) -> None:
    """The SDK's own reader ignores the secrets, which are for the masker of our process."""
    if id != control.NO_REPLY:
        endpoint.send(
            control.frame((id, body, error and _error("API_SERVER_ERROR", error), secrets))
        )
