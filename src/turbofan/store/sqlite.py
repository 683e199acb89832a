"""What is particular to SQLite."""

import sqlite3
import time
from typing import Any

import sqlalchemy as sa

from turbofan.store.prepared import run_directly


def create_engine(url: sa.URL, wait_s: float) -> sa.Engine:
    engine = sa.create_engine(
        url, connect_args={"timeout": wait_s, "isolation_level": None}, max_overflow=-1
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        _use_write_ahead_log(connection, time.monotonic() + wait_s)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine


def begin(connection: sa.Connection, write: bool, wait_s: float) -> None:
    # A transaction that starts by reading cannot wait for the write lock later.
    run_directly(connection, "BEGIN IMMEDIATE" if write else "BEGIN")


def _use_write_ahead_log(connection: sqlite3.Connection, deadline: float) -> None:
    # When two processes convert a new file at once, one fails without waiting for the other.
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
