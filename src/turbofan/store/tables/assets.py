"""Assets, who uses them, and their events."""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Integer, Table, Text, UniqueConstraint

from turbofan.store.tables.base import Id, Instant, Json, metadata

assets = Table(
    "assets",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Text, nullable=False),
    Column("uri", Text, nullable=False, index=True),
    Column("group", Text, nullable=False),
    Column("extra", Json, nullable=False),
    Column("is_active", Boolean, nullable=False),  # no two active assets share a name or a URI
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant, nullable=False),
    UniqueConstraint("name", "uri"),
    sqlite_autoincrement=True,
)

asset_aliases = Table(
    "asset_aliases",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("group", Text, nullable=False),
)

# The assets that tasks have updated through each alias.
alias_members = Table(
    "alias_members",
    metadata,
    Column("alias_id", Id, ForeignKey("asset_aliases.id"), primary_key=True),
    Column("asset_id", Id, ForeignKey("assets.id"), primary_key=True, index=True),
)

# What served DAGs say of assets. `kind`, `name` and `uri` are those of an AssetSpec.
asset_uses = Table(
    "asset_uses",
    metadata,
    Column("id", Id, primary_key=True),
    Column("dag_id", Text, nullable=False, index=True),
    Column("role", Text, nullable=False),  # schedule, inlet or outlet
    Column("task_id", Text),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False, index=True),
    Column("uri", Text, nullable=False, index=True),
    Column("created_at", Instant, nullable=False),
)

# DAGs that assets schedule. A row outlives a broken file, so that no event is consumed twice.
asset_consumers = Table(
    "asset_consumers",
    metadata,
    Column("dag_id", Text, primary_key=True),
    Column("condition", Json),  # an AssetCondition; NULL while the DAG is not served
    Column("consumed_to", Id, nullable=False),  # its next run gets the events after this one
)

asset_events = Table(
    "asset_events",
    metadata,
    Column("id", Id, primary_key=True),
    Column("asset_id", Id, ForeignKey("assets.id"), nullable=False),
    Column("extra", Json, nullable=False),
    Column("source_dag_id", Text),
    Column("source_run_id", Text),
    Column("source_task_id", Text),
    Column("source_map_index", Integer, nullable=False),
    Column("timestamp", Instant, nullable=False),
    Index(None, "asset_id", "id"),
    sqlite_autoincrement=True,
)

event_aliases = Table(
    "event_aliases",
    metadata,
    Column("alias_id", Id, ForeignKey("asset_aliases.id"), primary_key=True),
    Column(
        "event_id",
        Id,
        ForeignKey("asset_events.id", ondelete="CASCADE"),
        primary_key=True,
        index=True,
    ),
)

consumed_events = Table(
    "consumed_events",
    metadata,
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column(
        "event_id",
        Id,
        ForeignKey("asset_events.id", ondelete="CASCADE"),
        primary_key=True,
        index=True,
    ),
)

# The assets that were updated since each DAG's last asset-triggered run.
asset_queue = Table(
    "asset_queue",
    metadata,
    Column("dag_id", Text, primary_key=True),
    Column("asset_id", Id, ForeignKey("assets.id"), primary_key=True),
    Column("created_at", Instant, nullable=False),
)

asset_state = Table(
    "asset_state",
    metadata,
    Column("asset_id", Id, ForeignKey("assets.id"), primary_key=True),
    Column("key", Text, primary_key=True),
    Column("value", Json, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("updated_by", Json),  # an InstanceKey; NULL for the API
)

# The watchers that served DAGs declare. Those with one `trigger` share it, and so have one state.
asset_watchers = Table(
    "asset_watchers",
    metadata,
    Column("id", Id, primary_key=True),
    Column("asset_id", Id, ForeignKey("assets.id", ondelete="CASCADE"), nullable=False),
    Column("name", Text, nullable=False),
    Column("trigger", Text, nullable=False),
    Column("classpath", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("is_wanted", Boolean, nullable=False),  # an unpaused DAG is scheduled by an asset of it
    Column("worker", Text),
    Column("last_event", Text),  # the sender's id for it, so that a repeat is dropped
    Column("failed_at", Instant),
    Column("error", Text),
    sqlite_autoincrement=True,
)
