"""What is particular to SQLite.

A commit may be followed by a checkpoint, which SQLite runs after it has released its write lock.
Before 3.51.3, a write by another connection just as that checkpoint begins can make a later one
skip pages, which damages the file. SQLite calls this the WAL-reset bug. Several of our processes
write, and most systems ship an older SQLite. So a writer also holds a file lock until its commit
has returned, and no write overlaps a checkpoint.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import sqlalchemy as sa

from turbofan.errors import Invalid, Unavailable
from turbofan.store.prepared import run_directly

OLDEST_VERSION = (3, 35)
"""The first with RETURNING and DROP COLUMN."""
LOCK_POLL_S = 0.001


def create_engine(url: sa.URL, wait_s: float) -> sa.Engine:
    if sqlite3.sqlite_version_info < OLDEST_VERSION:
        raise Invalid(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the store needs 3.35 or newer. "
            "Use a newer Python or system, or set TURBOFAN_DATABASE_URL to a PostgreSQL."
        )
    engine = sa.create_engine(
        url, connect_args={"timeout": wait_s, "isolation_level": None}, max_overflow=-1
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        _use_write_ahead_log(connection, time.monotonic() + wait_s)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine


@contextmanager
def transaction(connection: sa.Connection, write: bool, wait_s: float) -> Iterator[None]:
    # A transaction that starts by reading cannot wait for the write lock later.
    run_directly(connection, "BEGIN IMMEDIATE" if write else "BEGIN")
    with ExitStack() as locks:
        if write:
            _exclude_checkpoints(locks, _lock_file(str(connection.engine.url.database)), wait_s)
        yield
        connection.commit()


@cache
def _lock_file(database_file: str) -> str:
    return f"{os.path.realpath(database_file)}-lock"


def _exclude_checkpoints(locks: ExitStack, path: str, wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
    except OSError as error:
        raise Unavailable(f"The store's lock {path} cannot be opened: {error.strerror}") from None
    locks.callback(os.close, descriptor)
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise Unavailable(f"Another process has held {path} for {wait_s:g} s") from None
            time.sleep(LOCK_POLL_S)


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
