"""Creating the schema, and migrating an older one."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from turbofan.core.spec import DEFAULT_POOL
from turbofan.store.tables import cluster, metadata

if TYPE_CHECKING:
    from turbofan.store.database import Database


def bring_up_to_date(database: "Database") -> None:
    with database.read() as connection:
        if sa.inspect(connection).has_table("lease"):
            return
    with database.write() as connection:
        if sa.inspect(connection).has_table("lease"):
            return
        metadata.create_all(connection)
        slots = database.settings.airflow.integer("core", "default_pool_task_slot_count", 128)
        connection.execute(cluster.lease.insert().values(id=1, term=0, revision=0))
        connection.execute(
            cluster.pools.insert().values(
                name=DEFAULT_POOL, slots=slots, description="Default pool", include_deferred=False
            )
        )
