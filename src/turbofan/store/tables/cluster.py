"""Who schedules, who works, and the pools that they share."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, Table, Text

from turbofan.store.tables.base import Instant, Json, metadata

# One row.
lease = Table(
    "lease",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("term", BigInteger, nullable=False),
    Column("holder", Json),  # a store.lease.Holder; NULL when released
    Column("renewed_at", Instant),
    Column("revision", BigInteger, nullable=False),  # grows with each commit that changes state
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("info", Json, nullable=False),  # a WorkerInfo
    Column("own_dags", Json),  # of a `turbofan run`: dag_id -> [version id, DagSource]
)

pools = Table(
    "pools",
    metadata,
    Column("name", Text, primary_key=True),
    Column("slots", BigInteger, nullable=False),
    Column("description", Text),
    Column("include_deferred", Boolean, nullable=False),
    Column("rate", Text),  # as it was given, like "50/s"
    Column("pace", Json),  # a SavedPace
)
