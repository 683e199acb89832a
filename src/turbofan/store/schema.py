"""Creating the schema, and migrating an older one."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import sqlalchemy as sa

from turbofan.core.spec import DEFAULT_POOL
from turbofan.errors import Conflict
from turbofan.settings import Settings
from turbofan.store.cipher import Cipher
from turbofan.store.tables import cluster, metadata
from turbofan.store.tables.identity import key_proof, schema_version
from turbofan.store.tables.logs import log_chunks  # noqa: F401

if TYPE_CHECKING:
    from alembic.config import Config

VERSION = "0017"
"""The newest migration. Stated here, so that opening a current store need not load Alembic."""
MIGRATIONS = Path(__file__).with_name("migrations")


class _Store(Protocol):
    """A `Database` that is being opened."""

    name: str
    settings: Settings

    def read(self) -> AbstractContextManager[sa.Connection]: ...

    def write(self) -> AbstractContextManager[sa.Connection]: ...


def bring_up_to_date(database: _Store) -> str:
    """Returns the proof of the store's key."""
    with database.read() as connection:
        if (version := _version(database, connection)) == VERSION:
            return _proof(connection)
    # Loaded before the transaction, which may not stay silent for long.
    if version is None:
        proof = Cipher.load(database.settings).encrypt("turbofan")
    else:
        from alembic import command
    with database.write() as connection:
        # Another process may have got here first.
        if (found := _version(database, connection)) is None:
            _create(database, connection, proof)
        elif found != VERSION:
            command.upgrade(alembic_config(connection), VERSION)
        return _proof(connection)


def alembic_config(connection: sa.Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def _version(database: _Store, connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(schema_version.name):
        return None
    version: str | None = connection.scalar(sa.select(schema_version.c.version_num))
    if version is not None and version > VERSION:
        raise Conflict(
            f"The store {database.name} was written by a newer Turbofan (schema {version}; this "
            f"release knows {VERSION}), and has been left as it is. Upgrade Turbofan."
        )
    return version


def _proof(connection: sa.Connection) -> str:
    return str(connection.scalar(sa.select(key_proof.c.token)))


def _create(database: _Store, connection: sa.Connection, proof: str) -> None:
    if tables := sorted(sa.inspect(connection).get_table_names()):
        raise Conflict(
            f"The database {database.name} is not a Turbofan store, and has other tables "
            f"({', '.join(tables[:3])}{', ...' if tables[3:] else ''}). Use an empty database."
        )
    metadata.create_all(connection, checkfirst=False)
    slots = database.settings.airflow.integer("core", "default_pool_task_slot_count", 128)
    connection.execute(schema_version.insert().values(version_num=VERSION))
    connection.execute(key_proof.insert().values(token=proof))
    connection.execute(cluster.lease.insert().values(id=1, term=0, revision=0))
    connection.execute(
        cluster.pools.insert().values(
            name=DEFAULT_POOL, slots=slots, description="Default pool", include_deferred=False
        )
    )
