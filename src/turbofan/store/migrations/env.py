"""Alembic runs this on the connection that `store.schema` hands it, inside that transaction."""

from alembic import context

from turbofan.store.tables import metadata
from turbofan.store.tables.identity import schema_version

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=schema_version.name,
)
context.run_migrations()
