"""A supervisor socket for each virtualenv item.

Its interpreter would inherit the task's socket and use it with no lock, beside the stream's
commits and its siblings. So it gets a socket of its own.
"""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import msgspec
from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import SentFDs, ToSupervisor
from pydantic import TypeAdapter

from turbofan.bridge import sdk
from turbofan.bridge.patches.stream import on_turbofan


def own_socket(operator: Any) -> AbstractContextManager[None]:
    is_loaded = "airflow.providers.standard.operators.python" in sys.modules
    if is_loaded and isinstance(operator, sdk.BasePythonVirtualenvOperator):
        return _handing_over(operator)
    return nullcontext()


@contextmanager
def _handing_over(operator: Any) -> Iterator[None]:
    with _from_worker() if on_turbofan() else _relayed() as sock:
        sock.set_inheritable(True)
        descriptor = {sdk.SUPERVISOR_SOCKET_VARIABLE: str(sock.fileno())}
        operator.env_vars = {**(operator.env_vars or {}), **descriptor}
        yield


def _from_worker() -> socket.socket:
    from turbofan.bridge.process.comms import attach

    return attach()


@contextmanager
def _relayed() -> Iterator[socket.socket]:
    """Stock Airflow's supervisor has only the one socket, so a thread passes the requests on."""
    ours, theirs = socket.socketpair()

    def relay() -> None:
        try:
            _relay(ours)
        finally:
            ours.shutdown(socket.SHUT_WR)

    with ours, theirs:
        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        try:
            yield theirs
        finally:
            # Siblings have inherited this end too, so closing it would not end the relay's read.
            theirs.shutdown(socket.SHUT_WR)
            thread.join()


def _relay(sock: socket.socket) -> None:
    with suppress(ConnectionError), sock.makefile("rb") as reader:
        while length := int.from_bytes(reader.read(4)):
            request = msgspec.msgpack.decode(reader.read(length), type=sdk.RequestFrame)
            try:
                reply = task_runner.SUPERVISOR_COMMS.send(_requests().validate_python(request.body))
            except AirflowRuntimeError as refusal:
                sock.sendall(
                    sdk.ResponseFrame(request.id, error=refusal.error.model_dump()).as_bytes()
                )
                continue
            body: Any = None if reply is None else reply.model_dump(by_alias=True)
            frame = sdk.ResponseFrame(request.id, body).as_bytes()
            if isinstance(reply, SentFDs):
                socket.send_fds(sock, [frame], reply.fds)
                for descriptor in reply.fds:
                    os.close(descriptor)
            else:
                sock.sendall(frame)


@cache
def _requests() -> TypeAdapter[Any]:
    return TypeAdapter(ToSupervisor)
