"""Variables. Their values are encrypted at rest."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Row, select

from turbofan.errors import Invalid, NotFound
from turbofan.masking import places
from turbofan.masking.names import Sensitive
from turbofan.masking.restoring import restore
from turbofan.store.cipher import Cipher
from turbofan.store.secrets import records
from turbofan.store.secrets.records import IfExists, Written, check_text
from turbofan.store.tables.secrets import variables

MAX_KEY_CHARS = 250


class Variable(Struct, frozen=True):
    key: str
    value: str | None
    description: str | None = None

    def check(self) -> None:
        if not self.key.strip() or len(self.key) > MAX_KEY_CHARS:
            raise Invalid(
                f"A Variable's key needs 1 to {MAX_KEY_CHARS} characters, "
                f"and {self.key[:40]!r} has {len(self.key.strip())}."
            )
        for field in self.__struct_fields__:
            check_text(f"The {field} of Variable {self.key!r}", getattr(self, field))

    def secrets(self, sensitive: Sensitive) -> list[str]:
        value = self.value or ""
        return places.contents(value, places.in_setting(sensitive, value, self.key))

    def masked(self, sensitive: Sensitive) -> "Variable":
        hidden = places.in_setting(sensitive, self.value or "", self.key)
        return replace(self, value=self.value and places.masked(self.value, hidden))

    def unmasked(self, stored: "Variable", sensitive: Sensitive) -> "Variable":
        """This edit of `stored.masked()`, with the secrets that it left alone put back."""
        hidden = places.in_setting(sensitive, stored.value or "", stored.key)
        return replace(self, value=self.value and restore(self.value, stored.value or "", hidden))


def find(connection: Connection, cipher: Cipher, key: str) -> Variable | None:
    row = records.find(connection, variables.c.key, key)
    return None if row is None else _read(row, cipher)


def get(connection: Connection, cipher: Cipher, key: str) -> Variable:
    variable = find(connection, cipher, key)
    if variable is None:
        raise NotFound(f"Variable {key!r} does not exist. See: turbofan variables list")
    return variable


def keys(connection: Connection, prefix: str = "") -> list[str]:
    # LIKE would ignore case on SQLite.
    every = connection.execute(select(variables.c.key)).scalars()
    return sorted(key for key in every if key.startswith(prefix))


def every(connection: Connection, cipher: Cipher) -> list[Variable]:
    return [_read(row, cipher) for row in records.every(connection, variables.c.key)]


def stamps(connection: Connection) -> list[tuple[str, ...]]:
    return records.stamps(connection, [variables.c.key], [variables.c.value])


def put(
    connection: Connection,
    cipher: Cipher,
    items: Sequence[Variable],
    if_exists: IfExists = "overwrite",
) -> Written:
    """Write them all, or raise and so roll the transaction back."""
    cipher.require_current(connection)
    for item in items:
        item.check()
    rows = [
        {
            "key": item.key,
            "value": None if item.value is None else cipher.encrypt(item.value),
            "description": item.description,
        }
        for item in items
    ]
    return records.put(connection, variables.c.key, "Variable", rows, if_exists)


def delete(connection: Connection, key: str) -> None:
    records.delete(connection, variables.c.key, "Variable", key)


def _read(row: Row[Any], cipher: Cipher) -> Variable:
    value = None if row.value is None else cipher.decrypt(row.value)
    return Variable(row.key, value, row.description)
