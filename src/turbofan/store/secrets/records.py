"""What Variables and Connections share: checked text, and named rows that are written in bulk."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import Column, Connection, Row, func, select

from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.store.database import insert, upsert

IfExists = Literal["fail", "overwrite", "skip"]

MAX_TEXT_BYTES = 16 * 1024 * 1024
TOKEN_START_CHARS = 36
"""Of an encrypted value, enough to hold its time and its random bytes."""


class Written(Struct, frozen=True):
    """The names of a bulk write, by what happened to them."""

    created: list[str]
    updated: list[str]
    skipped: list[str]


def check_text(what: str, text: str | None, max_bytes: int = MAX_TEXT_BYTES) -> None:
    """Refuse what one of the databases could not keep."""
    if text is None:
        return
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise Invalid(f"{what} is not valid Unicode text.") from None
    if size > max_bytes:
        raise Invalid(f"{what} has {size:,} bytes, and the limit is {max_bytes:,}.")
    if "\0" in text:
        raise Invalid(f"{what} contains a NUL character, which cannot be stored.")


def find(connection: Connection, key: Column[str], name: str) -> Row[Any] | None:
    try:
        check_text("The name", name)
    except Invalid:
        return None
    return connection.execute(select(key.table).where(key == name)).first()


def every(connection: Connection, key: Column[str]) -> Sequence[Row[Any]]:
    return connection.execute(select(key.table).order_by(key)).all()


def stamps(
    connection: Connection, plain: Sequence[Column[str]], encrypted: Sequence[Column[str]]
) -> list[tuple[str, ...]]:
    """For each row, a short stand-in that changes whenever the row is written."""
    starts = (func.substr(column, 1, TOKEN_START_CHARS) for column in encrypted)
    return list(map(tuple, connection.execute(select(*plain, *starts))))


def put(
    connection: Connection,
    key: Column[str],
    noun: str,
    rows: list[dict[str, Any]],
    if_exists: IfExists,
) -> Written:
    names = [row[key.name] for row in rows]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Invalid(f"{noun} {repeated[0]!r} is given more than once. Keep one of them.")
    if not rows:
        return Written([], [], [])
    # The insert itself says which names were free, so that two writers cannot both create one.
    statement = insert(connection, key.table).on_conflict_do_nothing().returning(key)
    new = set(connection.execute(statement, rows).scalars())
    created = [name for name in names if name in new]
    existing = [name for name in names if name not in new]
    if if_exists == "overwrite":
        upsert(connection, key.table, [row for row in rows if row[key.name] not in new])
        return Written(created, existing, [])
    if existing and if_exists == "fail":
        others = f", and so do {len(existing) - 1} more" if len(existing) > 1 else ""
        raise Conflict(f"{noun} {existing[0]!r} already exists{others}. Nothing was changed.")
    return Written(created, [], existing)


def delete(connection: Connection, key: Column[str], noun: str, name: str) -> None:
    if find(connection, key, name) is None:
        raise NotFound(f"{noun} {name!r} does not exist.")
    connection.execute(key.table.delete().where(key == name))
