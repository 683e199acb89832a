"""Opening the store, and its transactions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy import Connection, Engine, event

from turbofan.errors import Invalid, Unavailable
from turbofan.settings import Settings
from turbofan.store import schema
from turbofan.store.cipher import Cipher

if TYPE_CHECKING:
    from sqlalchemy.dialects.sqlite import Insert

BUSY_TIMEOUT_S = 30


class Database:
    def __init__(self, settings: Settings) -> None:
        """Open the store, creating or migrating it first if need be."""
        self.settings = settings
        settings.home.create()
        self.engine = _create_engine(settings)
        schema.bring_up_to_date(self)

    @cached_property
    def cipher(self) -> Cipher:
        return Cipher.load(self.settings)

    def read(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one state of the store and blocks nobody."""
        return self._transaction("BEGIN")

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that is durable once the block ends."""
        # A SQLite transaction that starts by reading cannot wait for the write lock later.
        return self._transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                if self.engine.name == "sqlite":
                    connection.exec_driver_sql(sqlite_begin)
                yield connection
        except sa.exc.OperationalError as error:
            raise Unavailable(f"The store cannot be used: {error.orig}") from error


def insert(connection: Connection, table: sa.Table) -> "Insert":
    """An INSERT with `on_conflict_do_update` and `on_conflict_do_nothing`, for either database."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)  # type: ignore[return-value]


def upsert(connection: Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert rows, or overwrite the given columns of those whose primary key exists."""
    if rows:
        connection.execute(_upsert_statement(connection, table, tuple(rows[0])), rows)


_upserts: dict[tuple[str, sa.Table, tuple[str, ...]], "Insert"] = {}


def _upsert_statement(connection: Connection, table: sa.Table, names: tuple[str, ...]) -> "Insert":
    key = (connection.dialect.name, table, names)
    if key not in _upserts:
        statement = insert(connection, table)
        changes = {n: statement.excluded[n] for n in names if not table.c[n].primary_key}
        _upserts[key] = statement.on_conflict_do_update(list(table.primary_key), set_=changes)
    return _upserts[key]


def _create_engine(settings: Settings) -> Engine:
    try:
        url = (
            sa.make_url(settings.database_url)
            if settings.database_url
            else sa.URL.create("sqlite", database=str(settings.home.database_file))
        )
    except (sa.exc.ArgumentError, ValueError):
        raise Invalid(
            "TURBOFAN_DATABASE_URL is not a URL like postgresql://user@host/db."
        ) from None
    engine = sa.create_engine(
        url, connect_args={"timeout": BUSY_TIMEOUT_S, "isolation_level": None}, max_overflow=-1
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine
