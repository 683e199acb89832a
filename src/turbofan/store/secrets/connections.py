"""Connections. Their passwords and extras are encrypted at rest."""

import json
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Connection, Row

from turbofan.errors import Invalid, NotFound
from turbofan.masking import places
from turbofan.masking.names import MASK, Sensitive
from turbofan.masking.restoring import restore
from turbofan.nesting import MAX_DEPTH, is_too_deep
from turbofan.store.cipher import Cipher
from turbofan.store.secrets import records
from turbofan.store.secrets.records import IfExists, Written, check_text
from turbofan.store.tables.secrets import connections

_CONN_ID = re.compile(r"[\w#!().:/\\-]{1,250}")
_ENCRYPTED = ("password", "extra")


class Conn(Struct, frozen=True):
    """An Airflow Connection, as opposed to one to the store."""

    conn_id: str
    conn_type: str
    description: str | None = None
    host: str | None = None
    schema: str | None = None
    login: str | None = None
    password: str | None = None
    port: int | None = None
    extra: str | None = None
    """A JSON object, as text."""

    def check(self) -> None:
        if not _CONN_ID.fullmatch(self.conn_id):
            raise Invalid(
                f"{self.conn_id[:60]!r} cannot be the id of a Connection. "
                "Use up to 250 letters, digits and _ - . : / \\ # ! ( )."
            )
        name = f"Connection {self.conn_id!r}"
        if not self.conn_type.strip():
            raise Invalid(f"{name} needs a conn_type, such as http or postgres.")
        if self.port is not None and not 0 <= self.port <= 65_535:
            raise Invalid(f"The port of {name} must be from 0 to 65535, not {self.port}.")
        for field, value in asdict(self).items():
            if isinstance(value, str):
                check_text(f"The {field} of {name}", value)
        if is_too_deep(self.extras()):
            raise Invalid(f"The extra of {name} is nested more than {MAX_DEPTH} deep. Flatten it.")

    def extras(self) -> dict[str, Any]:
        problem = f"The extra of Connection {self.conn_id!r} must be a JSON object"
        try:
            extras = json.loads(self.extra or "{}")
        except (ValueError, RecursionError) as error:
            raise Invalid(f"{problem}: {error}.") from None
        if not isinstance(extras, dict):
            raise Invalid(f'{problem}, like {{"key": "value"}}.')
        return extras

    def secrets(self, sensitive: Sensitive) -> list[str]:
        host, extra = self.host or "", self.extra or ""
        return [
            *([self.password] if self.password else []),
            *places.contents(host, places.in_host(sensitive, host)),
            *places.contents(extra, places.in_setting(sensitive, extra)),
        ]

    def masked(self, sensitive: Sensitive) -> "Conn":
        host, extra = self.host, self.extra
        return replace(
            self,
            host=host and places.masked(host, places.in_host(sensitive, host)),
            password=self.password and MASK,
            extra=extra and places.masked(extra, places.in_setting(sensitive, extra)),
        )

    def unmasked(self, stored: "Conn", sensitive: Sensitive) -> "Conn":
        """This edit of `stored.masked()`, with the secrets that it left alone put back."""
        host, extra = stored.host or "", stored.extra or ""
        return replace(
            self,
            host=self.host and restore(self.host, host, places.in_host(sensitive, host)),
            password=stored.password if self.password == MASK else self.password,
            extra=self.extra and restore(self.extra, extra, places.in_setting(sensitive, extra)),
        )


def find(connection: Connection, cipher: Cipher, conn_id: str) -> Conn | None:
    row = records.find(connection, connections.c.conn_id, conn_id)
    return None if row is None else _read(row, cipher)


def get(connection: Connection, cipher: Cipher, conn_id: str) -> Conn:
    conn = find(connection, cipher, conn_id)
    if conn is None:
        raise NotFound(f"Connection {conn_id!r} does not exist. See: turbofan connections list")
    return conn


def every(connection: Connection, cipher: Cipher) -> list[Conn]:
    return [_read(row, cipher) for row in records.every(connection, connections.c.conn_id)]


def stamps(connection: Connection) -> list[tuple[str, ...]]:
    table = connections.c
    return records.stamps(connection, [table.conn_id, table.host], [table.password, table.extra])


def put(
    connection: Connection,
    cipher: Cipher,
    items: Sequence[Conn],
    if_exists: IfExists = "overwrite",
) -> Written:
    """Write them all, or raise and so roll the transaction back."""
    cipher.require_current(connection)
    rows = []
    for item in items:
        item.check()
        row = asdict(item)
        rows.append(row | {f: cipher.encrypt(row[f]) for f in _ENCRYPTED if row[f] is not None})
    return records.put(connection, connections.c.conn_id, "Connection", rows, if_exists)


def delete(connection: Connection, conn_id: str) -> None:
    records.delete(connection, connections.c.conn_id, "Connection", conn_id)


def _read(row: Row[Any], cipher: Cipher) -> Conn:
    fields = row._asdict()
    secrets: dict[str, Any] = {
        f: cipher.decrypt(fields[f]) for f in _ENCRYPTED if fields[f] is not None
    }
    return Conn(**fields | secrets)
