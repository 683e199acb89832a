"""Statements on the scheduler's hottest path.

SQLAlchemy takes several times as long to run a small statement as SQLite does. So for SQLite
these are compiled once and handed straight to the driver.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.sql.compiler import SQLCompiler

WATCHER = "watcher"
"""The key in a connection's `info` of a function that is given each statement before it runs."""

Params = Mapping[str, Any]
_Bind = tuple[str, Callable[[Any], Any] | None]
"""A parameter's name, and what turns its value into one that the driver takes."""


class Prepared:
    def __init__(self, statement: sa.Insert | sa.Update | sa.Select[Any]) -> None:
        """Every value in the statement must be a named `bindparam`, or a column to set."""
        self._statement = statement
        self._compiled: dict[tuple[str, ...], tuple[str, list[_Bind]]] = {}

    def change(self, connection: Connection, rows: Sequence[Params]) -> int:
        """Run it for each of some rows, which have the same keys. Returns the rows affected."""
        if not rows:
            return 0
        if connection.dialect.name != "sqlite":
            return connection.execute(self._statement, rows).rowcount
        return int(self._execute(connection, rows).rowcount)

    def scalar(self, connection: Connection, params: Params) -> Any:
        """The first column of the first row, or `None`."""
        if connection.dialect.name != "sqlite":
            return connection.execute(self._statement, params).scalar()
        rows = self._execute(connection, [params]).fetchall()
        kind = next(iter(self._statement.exported_columns)).type
        if rows and isinstance(kind, sa.TypeDecorator):
            return kind.process_result_value(rows[0][0], connection.dialect)
        return rows[0][0] if rows else None

    def _execute(self, connection: Connection, rows: Sequence[Params]) -> Any:
        names = tuple(rows[0])
        if names not in self._compiled:
            dialect = connection.dialect
            compiled = self._statement.compile(dialect=dialect, column_keys=list(names))
            assert isinstance(compiled, SQLCompiler)
            binds: list[_Bind] = [
                (n, compiled.binds[n].type.bind_processor(dialect))
                for n in compiled.positiontup or ()
            ]
            self._compiled[names] = compiled.string, binds
        sql, binds = self._compiled[names]
        if watcher := connection.info.get(WATCHER):
            watcher(sql)
        values = [
            [
                value if (value := row[name]) is None or convert is None else convert(value)
                for name, convert in binds
            ]
            for row in rows
        ]
        return run_directly(connection, sql, values)


def run_directly(connection: Connection, sql: str, rows: Sequence[Sequence[Any]] = ((),)) -> Any:
    """Run SQL on the driver, inside a transaction that SQLAlchemy knows of. Returns the cursor.

    No watcher hears of it. Several rows need SQLite.
    """
    driver, dialect = connection.connection.driver_connection, connection.dialect
    assert driver
    if not connection.in_transaction():
        connection.begin()
    base = dialect.loaded_dbapi.Error
    try:
        return driver.execute(sql, rows[0]) if len(rows) == 1 else driver.executemany(sql, rows)
    except base as error:
        if is_lost := dialect.is_disconnect(error, driver, None):
            connection.invalidate()
        raise sa.exc.DBAPIError.instance(
            sql, None, error, base, connection_invalidated=is_lost, dialect=dialect
        ) from error
