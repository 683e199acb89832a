"""Variables, Connections and logins."""

from sqlalchemy import Column, Integer, Table, Text

from turbofan.store.tables.base import ENCRYPTED, Instant, metadata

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

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text, nullable=False),
    Column("changed_at", Instant, nullable=False),
)
