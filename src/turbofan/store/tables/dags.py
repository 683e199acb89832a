"""DAGs, their versions and the files that they come from."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Float,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from turbofan.store.tables.base import Id, Instant, Json, metadata

# A DAG that only `turbofan run` or an import has seen has a row too, with `is_stale` set.
dags = Table(
    "dags",
    metadata,
    Column("dag_id", Text, primary_key=True),
    Column("version_id", Id),
    Column("source", Json),  # a DagSource
    Column("is_paused", Boolean),  # NULL until it is first served, or a user decides
    Column("is_stale", Boolean, nullable=False),  # no served file has it
    Column("bundle_name", Text),
    Column("file", Text),
    Column("parsed_at", Instant),
    Column("parse_ms", Float),
    # Copied from the spec, so that lists need not read specs.
    Column("display_name", Text),
    Column("description", Text),
    Column("owners", Text),  # joined by ", "
    Column("timetable_summary", Text),
    Column("timetable_description", Text),
    Column("max_active_runs", BigInteger),
    Column("last_slot", Json),  # the RunSlot of the last scheduled run, which outlives that run
    Column("next_run_after", Instant),
    Column("next_logical_date", Instant),
    Column("next_data_interval_start", Instant),
    Column("next_data_interval_end", Instant),
    Column("timetable", Json),  # the one that was served last, to tell when it changes
    Column("timetable_changed_at", Instant),
    Column("dialect", Integer, nullable=False, server_default="3"),  # copied from the spec
    # A change of dialect has turned catch-up on, which waits until the next scheduled run is made.
    Column("skips_backlog", Boolean, nullable=False, server_default=false()),
)

dag_tags = Table(
    "dag_tags",
    metadata,
    Column("dag_id", Text, primary_key=True),
    Column("tag", Text, primary_key=True),
)

# The pools that each served DAG names.
dag_pools = Table(
    "dag_pools",
    metadata,
    Column("dag_id", Text, primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("max_slots", BigInteger, nullable=False),
)

# The DAGs that each served DAG triggers or waits for.
dag_links = Table(
    "dag_links",
    metadata,
    Column("dag_id", Text, primary_key=True),
    Column("kind", Text, primary_key=True),  # trigger or sensor
    Column("other_dag_id", Text, primary_key=True),
)

dag_favorites = Table(
    "dag_favorites",
    metadata,
    Column("user_name", Text, primary_key=True),
    Column("dag_id", Text, primary_key=True),
)

plugins = Table(
    "plugins",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("plugin", Json, nullable=False),  # a Plugin
)

dag_versions = Table(
    "dag_versions",
    metadata,
    Column("id", Id, primary_key=True),
    Column("dag_id", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("digest", Text, nullable=False),
    Column("spec", Text, nullable=False),  # a DagSpec as JSON
    Column("code", Text, nullable=False),
    Column("source", Json, nullable=False),  # the DagSource at which it was first seen
    Column("created_at", Instant, nullable=False),
    UniqueConstraint("dag_id", "number"),
    sqlite_autoincrement=True,
)

import_errors = Table(
    "import_errors",
    metadata,
    Column("id", Id, primary_key=True),
    Column("bundle_name", Text, nullable=False),
    Column("file", Text, nullable=False),
    Column("problems", Json, nullable=False),  # a list of Problem
    Column("found_at", Instant, nullable=False),
    UniqueConstraint("bundle_name", "file"),
)

bundles = Table(
    "bundles",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Text),
    Column("error", Text),
    Column("refreshed_at", Instant, nullable=False),
)
