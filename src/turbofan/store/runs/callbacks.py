"""The rows of the callbacks that are due."""

from typing import Any

from sqlalchemy import Connection, select

from turbofan.store.database import upsert
from turbofan.store.tables.runs import callbacks


def read_all(connection: Connection) -> list[tuple[int, Any]]:
    return [(row.run, row.body) for row in connection.execute(select(callbacks))]


def put(connection: Connection, callback_id: str, run_pk: int, body: Any) -> None:
    upsert(connection, callbacks, [{"id": callback_id, "run": run_pk, "body": body}])


def delete(connection: Connection, callback_id: str) -> None:
    connection.execute(callbacks.delete().where(callbacks.c.id == callback_id))
