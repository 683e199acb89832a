"""Browser sessions, API tokens and the audit log. Only the digest of a credential is kept."""

from sqlalchemy import Boolean, Column, Index, Integer, Table, Text

from turbofan.store.tables.base import Id, Instant, Json, metadata

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("user_name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("password_set_at", Instant),  # NULL for single sign-on
    Column("expires_at", Instant, nullable=False),
)

api_tokens = Table(
    "api_tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("created_by", Text),
    Column("created_at", Instant, nullable=False),
    Column("expires_at", Instant),
    Column("last_used_at", Instant),
)

# It names DAGs and runs by their ids and has no foreign key, so an entry outlives its subject.
audit_log = Table(
    "audit_log",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", Instant, nullable=False),
    Column("event", Text, nullable=False),
    Column("owner", Text),
    Column("face", Text, nullable=False),
    Column("dag_id", Text),
    Column("run_id", Text),
    Column("task_id", Text),
    Column("map_index", Integer),
    Column("details", Json, nullable=False),
    Column("admins_only", Boolean, nullable=False),
    Index(None, "dag_id", "run_id"),
    sqlite_autoincrement=True,
)
