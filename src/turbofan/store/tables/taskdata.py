"""What tasks store."""

from sqlalchemy import Boolean, Column, Integer, Table, Text

from turbofan.store.tables.base import Instant, Json, metadata
from turbofan.store.tables.runs import instance_key

xcoms = Table(
    "xcoms",
    metadata,
    *instance_key(),
    Column("key", Text, primary_key=True),
    Column("value", Json),
    Column("dag_result", Boolean, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("upload", Text),  # without a value, whose parts hold it
)

xcom_parts = Table(
    "xcom_parts",
    metadata,
    *instance_key(),
    Column("key", Text, primary_key=True),
    Column("upload", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("text", Text, nullable=False),  # a piece of the value's JSON
)

task_state = Table(
    "task_state",
    metadata,
    *instance_key(),
    Column("key", Text, primary_key=True),
    Column("value", Json, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("expires_at", Instant),
)

rendered_fields = Table(
    "rendered_fields",
    metadata,
    *instance_key(),
    Column("fields", Json, nullable=False),
)
