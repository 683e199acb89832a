"""The plugins that the leading server has loaded, or failed to."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, select

from turbofan.protocol.dags import Plugin
from turbofan.store.tables.dags import plugins


def replace_all(connection: Connection, found: Sequence[Plugin]) -> None:
    connection.execute(plugins.delete())
    for number, plugin in enumerate(found):
        connection.execute(plugins.insert().values(number=number, plugin=plugin))


def read_all(connection: Connection) -> list[Plugin]:
    rows = connection.scalars(select(plugins.c.plugin).order_by(plugins.c.number))
    return msgspec.convert(list(rows), list[Plugin])
