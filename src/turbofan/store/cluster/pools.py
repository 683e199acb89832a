"""The rows of pools."""

import msgspec
from sqlalchemy import Connection, select

from turbofan.core.pace import SavedPace
from turbofan.protocol.commands import PoolSettings
from turbofan.store.database import upsert
from turbofan.store.tables.cluster import pools


def read_all(connection: Connection) -> list[tuple[PoolSettings, SavedPace | None]]:
    query = select(*pools.c["pace", *PoolSettings.__struct_fields__])
    return [
        (PoolSettings(*settings), msgspec.convert(pace, SavedPace | None))
        for pace, *settings in connection.execute(query)
    ]


def put_pace(connection: Connection, name: str, pace: SavedPace) -> None:
    connection.execute(pools.update().where(pools.c.name == name).values(pace=pace))


def put(connection: Connection, pool: PoolSettings) -> None:
    upsert(connection, pools, [msgspec.structs.asdict(pool)])


def delete(connection: Connection, name: str) -> None:
    connection.execute(pools.delete().where(pools.c.name == name))
