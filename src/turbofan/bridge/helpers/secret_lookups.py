"""A process that asks the server's `[secrets] backend` and environment, as Airflow's does."""

import json
import logging
import socket
import time
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection as Pipe
from typing import Any

import msgspec
from airflow.sdk.configuration import conf
from airflow.sdk.definitions.connection import Connection
from airflow.sdk.exceptions import AirflowSecretsBackendAccessDenied
from airflow.secrets.environment_variables import EnvironmentVariablesBackend

from turbofan.bridge import sdk
from turbofan.protocol.secrets import LookedUp, LookUp

log = logging.getLogger(__name__)

LIFE_S = 60
"""A backend keeps its login and may keep values, so a new process takes over after this long."""

_FIELDS = ("host", "schema", "login", "password", "port", "extra")


def main(sock: socket.socket) -> None:
    ends_at = time.monotonic() + LIFE_S
    with Pipe(sock.detach()) as pipe, suppress(EOFError):
        while (left_s := ends_at - time.monotonic()) > 0 and pipe.poll(left_s):
            order = msgspec.msgpack.decode(pipe.recv_bytes(), type=LookUp)
            try:
                answer = LookedUp(order.id, _find(order))
            except Exception as error:
                # The error's text may quote the backend's settings, and goes to the server's log.
                log.exception("Cannot look up the %s %r", order.kind, order.name)
                cause = f"Its [secrets] backend raised {type(error).__name__}. See its log."
                answer = LookedUp(order.id, error=cause)
            pipe.send_bytes(msgspec.msgpack.encode(answer))


@cache
def _backends() -> list[Any]:
    environment = sdk.giving_connections(EnvironmentVariablesBackend(), Connection)
    return list(filter(None, (sdk.servers_secrets_backend(conf, Connection), environment)))


def _find(order: LookUp) -> dict[str, Any] | None:
    read = _variable if order.kind == "Variable" else _connection
    for backend in _backends():
        try:
            if reply := read(backend, order.name):
                return reply
        except AirflowSecretsBackendAccessDenied:
            raise
        except Exception:
            # As in Airflow. Some backends raise for each name outside those that they may read.
            log.exception("%s cannot look up %r", type(backend).__name__, order.name)
    return None


def _variable(backend: Any, key: str) -> dict[str, Any] | None:
    if (value := backend.get_variable(key=key)) is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value)
    return {"type": "VariableResult", "key": key, "value": text}


def _connection(backend: Any, conn_id: str) -> dict[str, Any] | None:
    if not (found := backend.get_connection(conn_id=conn_id)):
        return None
    names = {"type": "ConnectionResult", "conn_id": conn_id, "conn_type": found.conn_type or ""}
    return names | {field: getattr(found, field) for field in _FIELDS}
