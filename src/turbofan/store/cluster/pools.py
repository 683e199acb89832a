"""The rows of pools."""

import msgspec
from sqlalchemy import Connection, select

from turbofan.protocol.commands import PoolSettings
from turbofan.store.database import upsert
from turbofan.store.tables.cluster import pools


def read_all(connection: Connection) -> list[PoolSettings]:
    return [PoolSettings(**row) for row in connection.execute(select(pools)).mappings()]


def put(connection: Connection, pool: PoolSettings) -> None:
    upsert(connection, pools, [msgspec.structs.asdict(pool)])


def delete(connection: Connection, name: str) -> None:
    connection.execute(pools.delete().where(pools.c.name == name))
