"""The SDK's line to its supervisor, safe from any mix of threads, loops, signals and forks.

The SDK's own has one socket under a lock. Here each request in flight has a socket to itself, so
there is no lock to deadlock on, and a request that is interrupted leaves no stray reply behind.
"""

import asyncio
import contextvars
import os
import socket
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import msgspec
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import (
    ErrorResponse,
    ToTask,
    XComResult,
    XComSequenceIndexResult,
    XComSequenceSliceResult,
)
from pydantic import BaseModel

from turbofan.bridge import sdk
from turbofan.bridge.process import child, large_xcoms, masks
from turbofan.errors import Invalid
from turbofan.masking import finding
from turbofan.protocol import control, values

ATTEMPT: contextvars.ContextVar[str | None] = contextvars.ContextVar("attempt", default=None)
"""The trigger on whose behalf requests are made. A task's process leaves it unset."""

MAX_IDLE_SOCKETS = 8
ASYNC_REQUESTS = 8

_encode = sdk.new_encoder().encode
_XCOM_READS = frozenset(
    {"GetXCom", "GetXComsOfTask", "GetXComSequenceItem", "GetXComSequenceSlice", "GetXComBatch"}
)
_REPLIES: dict[str, type[BaseModel]] = {
    model.model_fields["type"].default: model
    for model in ToTask.__origin__.__args__  # type: ignore[attr-defined]
}
_STORED_VALUES = (XComResult, XComSequenceIndexResult, XComSequenceSliceResult)
"""These hold the store's JSON, which validation would only copy, with a call for each part."""


class Comms:
    def __init__(self) -> None:
        self._idle: list[socket.socket] = []
        self._threads: ThreadPoolExecutor | None = None
        self.was_heard = False
        """The worker has accepted a report of how the task ended."""
        self.prefetched: list[tuple[dict[str, Any], dict[str, Any]]] = []
        """Requests that the grant has answered already. Emptied when the task's code begins."""

    def send(self, msg: BaseModel | dict[str, Any]) -> Any:
        """A plain dictionary gets a plain reply, as does a type that the SDK does not know."""
        kind = msg["type"] if isinstance(msg, dict) else getattr(msg, "type", None)
        body = msg if isinstance(msg, dict) else msg.model_dump()
        if kind == "MaskSecret":
            sensitive = masks.masker().sensitive
            return self.share_masks(finding.in_call(sensitive, body["value"], body["name"] or None))
        self.mask(masks.in_data(body, body.get("key")))
        reply = self._recall(body) or self._exchange(body, wait=kind not in control.UNANSWERED)
        if reply and reply.get("type") != "VariableResult":
            self.mask(masks.in_data(reply, body.get("key")))
        if kind in control.ENDINGS:
            self.was_heard = reply is None
        model = None if reply is None or isinstance(msg, dict) else _REPLIES.get(reply.get("type"))
        if model and model in _STORED_VALUES:
            return model.model_construct(**reply)
        return model.model_validate(reply) if model else reply

    async def asend(self, msg: BaseModel | dict[str, Any]) -> Any:
        if not self._threads:
            self._threads = ThreadPoolExecutor(ASYNC_REQUESTS, "turbofan-comms")
        run = contextvars.copy_context().run
        return await asyncio.get_running_loop().run_in_executor(self._threads, run, self.send, msg)

    def mask(self, secrets: Iterable[str]) -> None:
        """From now on, this process and its log mask these."""
        if new := masks.masker().unknown(secrets):
            # The worker first, or another thread could print one that it takes to be masked.
            self._exchange({"type": "MaskSecret", "value": new}, wait=True)
            masks.masker().learn(new)

    def share_masks(self, more: Iterable[str] = ()) -> None:
        self.mask([*masks.registered(), *more])

    def open_ahead(self) -> None:
        self._idle.append(attach())

    def close(self) -> None:
        """Let go of the sockets and threads. The next request makes new ones."""
        if self._threads:
            self._threads.shutdown()
        self.forget()

    def forget(self) -> None:
        self._threads = None
        while self._idle:
            self._idle.pop().close()

    def _recall(self, body: dict[str, Any]) -> Any:
        """Each reply is given once, since its receiver may change it."""
        if "ti_id" in body:
            body = body | {"ti_id": str(body["ti_id"])}
        for at, (request, _) in enumerate(self.prefetched):
            if request == body:
                return self.prefetched.pop(at)[1]
        return None

    def _exchange(self, body: dict[str, Any], *, wait: bool = True) -> Any:
        sys.audit("turbofan.request", body["type"])  # `bridge.parse.watch` listens.
        if body["type"] in _XCOM_READS:
            body = body | {"in_parts": True}
        frame = _frame(body, wait)
        if values.LARGE_BYTES < len(frame) <= control.MAX_REQUEST_BYTES:
            frame = _frame(self._without_large_xcom(body), wait)
        if len(frame) > control.MAX_REQUEST_BYTES:
            raise _refusal(
                f"This {body.get('type')} has {len(frame):,} bytes, and the limit is "
                f"{control.MAX_REQUEST_BYTES:,}. Put large data in a file or an XCom backend."
            )
        while answer := self._send(frame, wait):
            with suppress(large_xcoms.Replaced):
                _, reply, refusal, secrets = msgspec.msgpack.decode(answer, ext_hook=self._download)
                masks.masker().learn(secrets)
                if refusal:
                    raise AirflowRuntimeError(ErrorResponse.model_validate(refusal))
                return reply
        return None

    def _without_large_xcom(self, body: dict[str, Any]) -> dict[str, Any]:
        if result := body.get(control.RESULT_FIELD):
            return body | {control.RESULT_FIELD: self._without_large_xcom(result)}
        if body["type"] != "SetXCom":
            return body
        try:
            # Encoded and decoded, so that the value is what the scheduler would have received.
            return large_xcoms.upload(self._exchange, msgspec.msgpack.decode(_encode(body)))
        except Invalid as error:
            raise _refusal(str(error)) from None

    def _download(self, _code: int, extension: memoryview) -> Any:
        return large_xcoms.download(self._exchange, extension)

    def _send(self, frame: bytes, wait: bool) -> bytes | bytearray | None:
        try:
            sock = self._idle.pop()
        except IndexError:
            sock = attach()
        answer = None
        try:
            sock.sendall(len(frame).to_bytes(4, "big") + frame)
            if wait:
                size = int.from_bytes(child.read_exactly(sock, 4), "big")
                answer = child.read_exactly(sock, size)
        except BaseException:
            sock.close()
            raise
        if len(self._idle) < MAX_IDLE_SOCKETS:
            self._idle.append(sock)
        else:
            sock.close()
        return answer


def _frame(body: dict[str, Any], wait: bool) -> bytes:
    attempt = ATTEMPT.get()
    carrier = {control.ATTEMPT_FIELD: attempt} if attempt else None
    frame: bytes = _encode((0 if wait else control.NO_REPLY, body, carrier))
    return frame


def _refusal(message: str) -> AirflowRuntimeError:
    return AirflowRuntimeError(
        ErrorResponse(error=ErrorType.GENERIC_ERROR, detail={"message": message})
    )


def attach() -> socket.socket:
    """A new socket on which the worker serves the SDK's requests."""
    ours, theirs = socket.socketpair()
    # `socket.setdefaulttimeout` in a DAG file must not limit the wait for a scheduler.
    ours.settimeout(None)
    with theirs:
        child.send(control.Attach(), [theirs.fileno()])
    return ours


COMMS = Comms()


def install() -> None:
    task_runner.SUPERVISOR_COMMS = COMMS  # type: ignore[assignment]
    os.register_at_fork(after_in_child=COMMS.forget)
