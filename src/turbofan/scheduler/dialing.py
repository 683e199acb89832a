"""Finding the scheduler."""

import asyncio

from turbofan.errors import Unavailable
from turbofan.protocol.blocking import CONNECT_TIMEOUT_S
from turbofan.protocol.channel import Channel, TcpChannel
from turbofan.store.cluster import lease
from turbofan.store.cluster.lease import Holder
from turbofan.store.database import Database


def find_holder(database: Database) -> Holder:
    """Raises `ConnectionError` if nobody is known to be scheduling."""
    try:
        with database.read() as connection:
            holder = lease.read(connection).holder
    except Unavailable as error:
        raise ConnectionError(str(error)) from None
    # Another program may have the port of a dead holder by now.
    if holder is None or holder.process.is_known_dead():
        raise ConnectionError("no scheduler is running")
    return holder


async def dial(database: Database) -> Channel:
    """Connect to the lease holder, or raise `OSError`."""
    holder = await asyncio.to_thread(find_holder, database)
    async with asyncio.timeout(CONNECT_TIMEOUT_S):
        return await TcpChannel.connect(holder.host, holder.port, holder.token)
