"""Copying one store into another, such as a SQLite home into PostgreSQL."""

from collections.abc import Iterator
from dataclasses import replace

import sqlalchemy as sa
from sqlalchemy import Connection

from turbofan.errors import Conflict
from turbofan.store.cluster import lease
from turbofan.store.database import Database
from turbofan.store.tables import cluster, identity, metadata
from turbofan.store.tables.logs import log_chunks
from turbofan.store.tasks import logs

ROWS_A_BATCH = 500
_NEVER_EMPTY = (cluster.lease, cluster.pools, identity.schema_version, identity.key_proof)


def copy_store(source: Database, target_url: str) -> dict[str, int]:
    """Copy every row into an empty store, all or nothing. Returns each table's row count.

    PostgreSQL also gets the home's task logs, since other servers will not have its disk.
    """
    source.cipher  # noqa: B018  (without the key, the copy's secrets would be of no use)
    target = Database(replace(source.settings, database_url=target_url))
    try:
        if target.name == source.name:
            raise Conflict(f"{source.name} cannot be copied into itself. Name another database.")
        with source.read() as reading, target.write() as writing:
            _require_stopped(source, reading)
            _require_empty(target, writing)
            is_shared = writing.dialect.name == "postgresql"
            if is_shared:
                # Nobody else waits for this store yet, and reading the source can take a while.
                writing.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            counts = {
                table.name: _copy(table, reading, writing) for table in metadata.sorted_tables
            }
            writing.execute(cluster.lease.update().values(holder=None))
            for table, last_id in _last_ids(reading):
                _set_last_id(writing, table, last_id)
            if is_shared:
                counts[log_chunks.name] += logs.adopt_files(writing, source.settings.home)
            return counts
    finally:
        target.close()


def _require_stopped(source: Database, connection: Connection) -> None:
    holder = lease.read(connection).holder
    if holder and not holder.process.is_known_dead():
        raise Conflict(
            f"A scheduler is using {source.name} (pid {holder.process.pid} on "
            f"{holder.process.hostname}), and the copy would miss what it does next. Stop it first."
        )


def _require_empty(target: Database, connection: Connection) -> None:
    for table in metadata.sorted_tables:
        rows = connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
        if rows > (table in _NEVER_EMPTY):
            raise Conflict(
                f"{target.name} is in use: it has {table.name}. Copy into an empty database."
            )


def _copy(table: sa.Table, reading: Connection, writing: Connection) -> int:
    # Values pass as they are stored, so no JSON is decoded and no secret is decrypted.
    plain = sa.table(table.name, *(sa.column(c.name, _stored_type(c.type)) for c in table.columns))
    writing.execute(plain.delete())
    count = 0
    for rows in reading.execute(plain.select()).mappings().partitions(ROWS_A_BATCH):
        writing.execute(plain.insert(), [dict(row) for row in rows])
        count += len(rows)
    return count


def _stored_type(kind: sa.types.TypeEngine[object]) -> sa.types.TypeEngine[object]:
    return kind.impl_instance if isinstance(kind, sa.TypeDecorator) else kind


def _last_ids(connection: Connection) -> Iterator[tuple[sa.Table, int]]:
    """Including the ids of rows since deleted, which must not be given out again."""
    for table in metadata.sorted_tables:
        if (column := table.autoincrement_column) is None:
            continue
        if connection.dialect.name == "sqlite":
            counter = "SELECT seq FROM sqlite_sequence WHERE name = :table"
        else:
            counter = "SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, :column))"
        given = connection.scalar(sa.text(counter), {"table": table.name, "column": column.name})
        if last_id := max(given or 0, connection.scalar(sa.select(sa.func.max(column))) or 0):
            yield table, last_id


def _set_last_id(connection: Connection, table: sa.Table, last_id: int) -> None:
    if connection.dialect.name == "sqlite":
        statements = [
            "DELETE FROM sqlite_sequence WHERE name = :table",
            "INSERT INTO sqlite_sequence VALUES (:table, :id)",
        ]
    else:
        statements = ["SELECT setval(pg_get_serial_sequence(:table, 'id'), :id)"]
    for statement in statements:
        connection.execute(sa.text(statement), {"table": table.name, "id": last_id})
