"""The rows that every task writes, gathered into one statement for each table and commit.

While a connection has a `Batch`, the rows given to `upsert`, `update` and `append` wait in it, and
changes to the same row are merged. Nobody can tell: a table's rows are written before any statement
that could see them. Without a `Batch` they are written at once.

SQLite gets an `executemany` for each table. PostgreSQL gets a single statement for all tables, with
each table's rows as one JSON parameter, since its cost is in round trips and in binding values.

A held row may refer only to rows that are stored already, and must hold no infinite number.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, Dialect, LargeBinary, Table, TypeDecorator

from turbofan.store.prepared import run_directly
from turbofan.store.tables.base import NUL_PICTURE

Row = dict[str, Any]
"""Its values are converted in place, so it is of no more use to whoever gave it."""
Verb = Literal["upsert", "update", "append"]

MOST_ROWS = 2000
MOST_BYTES = 1024 * 1024
"""A batch that has this much is written, since PostgreSQL drops a writer that is long silent."""

_BATCH = "batch"


class _Shape(NamedTuple):
    """What the rows of one statement have in common."""

    verb: Verb
    table: Table
    names: tuple[str, ...]
    key: tuple[str, ...]


class _Layout(NamedTuple):
    key: tuple[str, ...]
    converters: tuple[tuple[str, Callable[[Any, Any], Any]], ...]
    binaries: tuple[str, ...]


class Batch:
    def __init__(
        self,
        connection: Connection,
        guard: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """Held rows are written inside `guard`, as an error is then not that of the code at hand.

        Its owner must call `write_for` before each statement, and `write` before the commit.
        """
        self._connection = connection
        self._guard = guard
        self._info = connection.info
        self._tables: dict[Table, dict[object, tuple[Verb, Row]]] = {}
        self._rows = self._bytes = 0

    def start_holding(self) -> None:
        self._info[_BATCH] = self

    def stop_holding(self) -> None:
        self._info.pop(_BATCH, None)

    def write_for(self, sql: str) -> None:
        """Write the rows that a statement may read, change or delete through a foreign key."""
        if not sql.startswith(("SELECT", "INSERT", "UPDATE")):
            self.write()
        elif named := [table for table in self._tables if table.name in sql]:
            self._write(self._take(named))

    def write(self) -> None:
        if self._tables:
            self._write(self._take(list(self._tables)))
        self._rows = self._bytes = 0

    def write_and_update(self, table: Table, row: Row, *, by: str) -> int:
        """Also change the rows whose column `by` is as in `row`, and return how many there are."""
        _convert(_layout(table), row)
        groups = self._take(list(self._tables))
        return self._write(groups | {_Shape("update", table, tuple(row), (by,)): [row]})

    def _hold(self, verb: Verb, table: Table, rows: Iterable[Row]) -> None:
        layout = _layout(table)
        for row in rows:
            self._bytes += _convert(layout, row)
            self._rows += 1
            held = self._tables.setdefault(table, {})
            key = id(row) if verb == "append" else tuple([row[name] for name in layout.key])
            if earlier := held.get(key):
                held[key] = ("upsert" if earlier[0] == "upsert" else verb), earlier[1] | row
            else:
                held[key] = verb, row
            if self._rows >= MOST_ROWS or self._bytes >= MOST_BYTES:
                self.write()

    def _take(self, tables: list[Table]) -> dict[_Shape, list[Row]]:
        groups = {}
        for table in tables:
            alike = defaultdict(list)
            for verb, row in self._tables.pop(table).values():
                alike[verb, tuple(row)].append(row)
            for (verb, names), rows in alike.items():
                groups[_Shape(verb, table, names, _layout(table).key)] = rows
        return groups

    def _write(self, groups: dict[_Shape, list[Row]]) -> int:
        """Returns the number of rows that the last group affected."""
        connection = self._connection
        with self._guard():
            if connection.dialect.name == "sqlite":
                for shape, rows in groups.items():
                    values = [tuple(row.values()) for row in rows]
                    cursor = run_directly(connection, _for_sqlite(shape), values)
            else:
                parameters = [p for each in groups.items() for p in _parameters(*each)]
                sql = _for_postgres(tuple(groups), connection.dialect)
                cursor = run_directly(connection, sql, [parameters])
        return int(cursor.rowcount)


def upsert(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    """Insert rows, or overwrite the given columns of those whose primary key exists."""
    _add(connection, "upsert", table, rows)


def update(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    """Overwrite the given columns of those rows whose primary key exists."""
    _add(connection, "update", table, rows)


def append(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    """Insert rows in this order, leaving out any that would break a unique constraint."""
    _add(connection, "append", table, rows)


def _add(connection: Connection, verb: Verb, table: Table, rows: Iterable[Row]) -> None:
    if batch := connection.info.get(_BATCH):
        batch._hold(verb, table, rows)
    else:
        batch = Batch(connection)
        batch._hold(verb, table, rows)
        batch.write()


@cache
def _layout(table: Table) -> _Layout:
    return _Layout(
        tuple(column.name for column in table.primary_key),
        tuple(
            (c.name, c.type.process_bind_param)
            for c in table.c
            if isinstance(c.type, TypeDecorator)
        ),
        tuple(column.name for column in table.c if isinstance(column.type, LargeBinary)),
    )


def _convert(layout: _Layout, row: Row) -> int:
    """Give a row the values that the driver takes. Returns the size of those that can be large."""
    size = 0
    for name, convert in layout.converters:
        if (value := row.get(name)) is not None:
            row[name] = value = convert(value, None)
            if type(value) is str:
                size += len(value)
    for name in layout.binaries:
        size += len(row[name])
    return size


def _on_conflict(shape: _Shape) -> str:
    if shape.verb == "append":
        return "ON CONFLICT DO NOTHING"
    changes = ", ".join(f'"{n}" = excluded."{n}"' for n in shape.names if n not in shape.key)
    return f"ON CONFLICT ({_listed(shape.key)}) DO UPDATE SET {changes}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


@cache
def _for_sqlite(shape: _Shape) -> str:
    verb, table, names, key = shape
    if verb != "update":
        marks = ", ".join("?" * len(names))
        return f"INSERT INTO {table.name} ({_listed(names)}) VALUES ({marks}) {_on_conflict(shape)}"
    equal = {name: f'"{name}" = ?{number}' for number, name in enumerate(names, 1)}
    changes = ", ".join(equal[name] for name in names if name not in key)
    return f"UPDATE {table.name} SET {changes} WHERE {' AND '.join(equal[name] for name in key)}"


@lru_cache(256)
def _for_postgres(shapes: tuple[_Shape, ...], dialect: Dialect) -> str:
    """The parts run in no set order, which is right because no row is in two of them."""
    *first, last = (_postgres_part(shape, dialect) for shape in shapes)
    parts = ", ".join(f"part{number} AS ({part})" for number, part in enumerate(first))
    return f"WITH {parts} {last}" if first else last


def _postgres_part(shape: _Shape, dialect: Dialect) -> str:
    verb, table, names, key = shape
    binaries = _layout(table).binaries
    types = ", ".join(
        f'"{n}" {"text" if n in binaries else table.c[n].type.compile(dialect)}' for n in names
    )
    given = f"json_to_recordset(%s::json) AS given({types})"
    if verb != "update":
        values = ", ".join(
            f"decode(\"{n}\", 'base64')" if n in binaries else f'"{n}"' for n in names
        )
        into = f"INSERT INTO {table.name} ({_listed(names)})"
        return f"{into} SELECT {values} FROM {given} {_on_conflict(shape)}"
    changes = ", ".join(f'"{n}" = given."{n}"' for n in names if n not in key)
    matches = " AND ".join(f'{table.name}."{n}" = given."{n}"' for n in key)
    # The limit tells the planner how many rows come. It would guess 100, and scan the table.
    rows = f"(SELECT * FROM {given} LIMIT %s) AS given"
    return f"UPDATE {table.name} SET {changes} FROM {rows} WHERE {matches}"


def _parameters(shape: _Shape, rows: list[Row]) -> tuple[object, ...]:
    data = msgspec.json.encode(rows)
    if b"\\u0000" in data:
        data = msgspec.json.encode([{n: _without_nul(v) for n, v in r.items()} for r in rows])
    return (data.decode(), len(rows)) if shape.verb == "update" else (data.decode(),)


def _without_nul(value: object) -> object:
    return value.replace("\0", NUL_PICTURE) if isinstance(value, str) else value
