"""Variables, Connections and logins."""

from sqlalchemy import Column, ForeignKey, Integer, Table, Text

from turbofan.store.tables.base import ENCRYPTED, Id, Instant, metadata

variables = Table(
    "variables",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, info=ENCRYPTED),
    Column("description", Text),
)

connections = Table(
    "connections",
    metadata,
    Column("conn_id", Text, primary_key=True),
    Column("conn_type", Text, nullable=False),
    Column("description", Text),
    Column("host", Text),
    Column("schema", Text),
    Column("login", Text),
    Column("port", Integer),
    Column("password", Text, info=ENCRYPTED),
    Column("extra", Text, info=ENCRYPTED),
)

# The secrets in the data of a run's tasks. Without a run, in a Variable or an asset's data.
carried_secrets = Table(
    "carried_secrets",
    metadata,
    Column("id", Id, primary_key=True),
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), index=True),
    Column("secrets", Text, nullable=False, info=ENCRYPTED),  # a JSON list
    sqlite_autoincrement=True,
)

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text, nullable=False),
    Column("changed_at", Instant, nullable=False),
)
