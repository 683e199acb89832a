"""What is particular to PostgreSQL.

Writers take turns on one advisory lock, as they do on SQLite's file lock. So a transaction
that reads and then writes means the same on both, and ids are committed in their order.

Nothing outlasts a transaction on the server: no lock, setting or prepared statement. So a pooler
such as PgBouncer may give each transaction another connection.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.abc import Buffer
from psycopg.types.string import StrDumperUnknown

from turbofan.store.prepared import run_directly
from turbofan.store.tables.base import NUL_PICTURE

WRITE_LOCK = 0x7462666E
SILENT_WRITER_S = 8
"""A writer that says nothing for this long loses its transaction, and with it the lock."""
SILENT_READER_S = 120
LOCK_TRY_S = 1

# libpq would otherwise wait for many minutes on a server that has vanished.
_CONNECTION_DEFAULTS = {
    "application_name": "turbofan",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}

_BEGIN_READ = f"""
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = '{SILENT_READER_S}s'
"""
_BEGIN_WRITE = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '{SILENT_WRITER_S}s';
    SET LOCAL lock_timeout = '{LOCK_TRY_S}s';
    SELECT pg_advisory_xact_lock({WRITE_LOCK});
    SET LOCAL lock_timeout TO DEFAULT
"""
# A client that freezes in the middle of a batch, or of a reply, does not count as idle, and
# no timeout of the server's would ever end it.
_END_SILENT_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE locktype = 'advisory' AND objid = {WRITE_LOCK} AND granted
      AND datname = current_database() AND wait_event_type = 'Client'
      AND state_change < clock_timestamp() - interval '{SILENT_WRITER_S} seconds'
"""


class _TextDumper(StrDumperUnknown):
    """PostgreSQL's text cannot hold NUL, so it gets Unicode's picture of one.

    Values and secrets lose nothing: JSON and encryption have escaped theirs by now.
    """

    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace("\0", NUL_PICTURE))


def create_engine(url: sa.URL, wait_s: float) -> sa.Engine:
    url = url.set(drivername="postgresql+psycopg", query={**_CONNECTION_DEFAULTS, **url.query})
    # With autocommit the driver sends no BEGIN of its own, which leaves that to `_begin`.
    arguments = {"autocommit": True, "prepare_threshold": None}
    engine = sa.create_engine(url, connect_args=arguments, max_overflow=15, pool_timeout=wait_s)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: psycopg.Connection[Any], _record: Any) -> None:
        connection.adapters.register_dumper(str, _TextDumper)

    return engine


@contextmanager
def transaction(connection: sa.Connection, write: bool, wait_s: float) -> Iterator[None]:
    _begin(connection, write, wait_s)
    yield
    connection.commit()


def _begin(connection: sa.Connection, write: bool, wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    while True:
        try:
            run_directly(connection, _BEGIN_WRITE if write else _BEGIN_READ)
            return
        except sa.exc.DBAPIError as error:
            connection.rollback()
            if time.monotonic() > deadline:
                raise
            if isinstance(error.orig, psycopg.errors.LockNotAvailable):
                connection.exec_driver_sql(_END_SILENT_WRITER)
            elif not error.connection_invalidated:  # else the server restarted since the last use
                raise
