"""Runs, task instances and their tries."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)

from turbofan.store.tables.base import ENCRYPTED, Id, Instant, Json, metadata

runs = Table(
    "runs",
    metadata,
    Column("id", Id, primary_key=True),
    Column("dag_id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("run_type", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("version_id", Id),  # NULL for an imported run
    Column("source", Json),  # a DagSource
    Column("run_after", Instant, nullable=False),
    Column("logical_date", Instant),
    Column("data_interval_start", Instant),
    Column("data_interval_end", Instant),
    Column("queued_at", Instant),
    Column("start_date", Instant),
    Column("end_date", Instant),
    Column("fresh_after", Instant),
    Column("clear_number", Integer, nullable=False),
    Column("conf", Json, nullable=False),
    Column("note", Text),
    Column("triggered_by", Text),
    Column("triggering_user", Text),
    Column("triggering_attempt", Text),
    Column("backfill_id", Id),
    Column("owner", Text),  # the worker of the `turbofan run` that alone executes it
    Column("only_task", Text),
    Column("verdict", Text),  # the state that it will end in, once its teardowns have run
    Column("updated_at", Instant, nullable=False),
    Column("revision", BigInteger, nullable=False),  # lease.revision when it or a task changed
    Column("cause_code", Text),  # a RunCause, once it has ended or has a verdict
    Column("alarms_checked_at", Instant),
    UniqueConstraint("dag_id", "run_id"),
    Index(None, "dag_id", "logical_date"),
    Index(None, "dag_id", "run_after"),
    Index(None, "state", "run_after"),
    Index(None, "dag_id", "id"),
    Index(None, "backfill_id"),
    Index(None, "run_after"),
    sqlite_autoincrement=True,
)


def instance_key() -> list[Column[Any]]:
    """The columns that name a task instance. Its rows go when the run is deleted."""
    return [
        Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("task_id", Text, primary_key=True),
        Column("map_index", Integer, primary_key=True, autoincrement=False),
    ]


def _try_columns() -> list[Column[Any]]:
    return [
        Column("state", Text, nullable=False),
        Column("cause", Text, nullable=False),
        Column("max_tries", BigInteger, nullable=False),
        Column("operator", Text, nullable=False),
        Column("pool", Text, nullable=False),
        Column("pool_slots", BigInteger, nullable=False),
        Column("priority", BigInteger, nullable=False),
        Column("queue", Text, nullable=False),
        Column("scheduled_at", Instant),
        Column("queued_at", Instant),
        Column("start_date", Instant),
        Column("end_date", Instant),
        Column("process", Json),  # a ProcessId
        Column("startup", Json),  # a Startup, of the try's latest attempt
        Column("rendered_map_index", Text),
        Column("waited_for", Text),  # a Blocker
        Column("pauses", Json),  # a list of Pause
    ]


task_instances = Table(
    "task_instances",
    metadata,
    *instance_key(),
    Column("try_number", Integer, nullable=False),
    *_try_columns(),
    Column("note", Text),
    Column("updated_at", Instant, nullable=False),
    # The columns from here on let a new scheduler go on where the last one stopped.
    Column("try_open", Boolean, nullable=False),
    Column("due", Instant),
    Column("fresh_after", Instant),
    Column("attempt", Json),  # set while a process may be alive
    Column("slots_held", BigInteger, nullable=False),
    Column("further_slots", Json),  # a HeldSlots, of the pools other than `pool`
    Column("deferral", Text, info=ENCRYPTED),
    Column("reschedules", Integer, nullable=False),
    Column("first_poke_at", Instant),
    Column("output_length", BigInteger),
    Column("skips", Json),
    Column("halted", Boolean, nullable=False, server_default=false()),
    Index(None, "run", "task_id", "state"),
    Index(
        "ix_task_instances_failed",
        "end_date",
        sqlite_where=text("state = 'failed'"),
        postgresql_where=text("state = 'failed'"),
    ),
    Index(
        "ix_task_instances_live",
        "run",
        sqlite_where=text("attempt IS NOT NULL"),
        postgresql_where=text("attempt IS NOT NULL"),
    ),
)

# Earlier tries. A task instance's row is copied here when it fails with a retry to come, or is
# cleared, so a try number in both tables is described by this one.
tries = Table(
    "tries",
    metadata,
    *instance_key(),
    Column("try_number", Integer, primary_key=True, autoincrement=False),
    *_try_columns(),
)

# What a human-in-the-loop task has asked in each of its tries, and the answer.
questions = Table(
    "questions",
    metadata,
    *instance_key(),
    Column("try_number", Integer, primary_key=True, autoincrement=False),
    Column("attempt", Text, nullable=False),  # the one that asked
    Column("subject", Text, nullable=False),
    Column("body", Text),
    Column("options", Json, nullable=False),
    Column("defaults", Json),
    Column("multiple", Boolean, nullable=False),
    Column("params", Json, nullable=False),
    Column("assigned_users", Json, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("responded_by", Text),  # NULL if the defaults were taken
    Column("responded_at", Instant, index=True),
    Column("chosen_options", Json),
    Column("params_input", Json),
)

# Callbacks that are due or running.
callbacks = Table(
    "callbacks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("body", Json, nullable=False),
)

callback_failures = Table(
    "callback_failures",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("task_id", Text),
    Column("map_index", Integer, nullable=False),
    Column("try_number", Integer),
    Column("at", Instant, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("error", Text, nullable=False),
    Column("log", Text, nullable=False),
)

# A deadline is deleted when its run succeeds in time.
deadlines = Table(
    "deadlines",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("version_id", Id, nullable=False),
    Column("position", Integer, nullable=False),  # among the alerts of that version of the DAG
    Column("name", Text),
    Column("reference", Text, nullable=False),
    Column("starts_at", Instant),
    Column("interval_s", Double),
    Column("deadline_time", Instant),  # the sum of those two, once both are known
    Column("missed", Boolean, nullable=False),
    Column("why", Text),
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Index(None, "missed", "deadline_time"),
)

# The times at which a run that has ended with tasks undone must be looked at again.
alarms = Table(
    "alarms",
    metadata,
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("due", Instant, primary_key=True, index=True),
)

sla_misses = Table(
    "sla_misses",
    metadata,
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("due", Instant, primary_key=True, index=True),
    Column("cause", Text, nullable=False),
)

backfills = Table(
    "backfills",
    metadata,
    Column("id", Id, primary_key=True),
    Column("dag_id", Text, nullable=False),
    Column("from_date", Instant, nullable=False),
    Column("to_date", Instant, nullable=False),
    Column("conf", Json, nullable=False),
    Column("reprocess_behavior", Text, nullable=False),
    Column("max_active_runs", BigInteger, nullable=False),
    Column("run_backwards", Boolean, nullable=False),
    Column("is_paused", Boolean, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("completed_at", Instant),  # also set when it is cancelled
    Column("cancelled_at", Instant),
    Column("triggering_user", Text),
    Column("schedule", Json),  # the DAG's ScheduleSpec when the backfill was made
    Column("listed_to", Json),  # the last RunSlot listed, while more of the range is to be listed
    # Counts of the runs that have been listed and have not started.
    Column("waiting_runs", BigInteger, nullable=False, server_default="0"),
    Column("skipped_runs", BigInteger, nullable=False, server_default="0"),
    sqlite_autoincrement=True,
)

# The runs that a backfill has yet to start, some thousands to a row.
backfill_pages = Table(
    "backfill_pages",
    metadata,
    Column("backfill_id", Id, ForeignKey("backfills.id", ondelete="CASCADE"), primary_key=True),
    Column("first_run_after", Instant, primary_key=True),
    Column("entries", Json, nullable=False),  # a list of ListedRun, in the order of their turns
    Column("taken", Integer, nullable=False),  # how many of them have had their turn
)

# The runs that each backfill has started. `runs.backfill_id` names only the latest backfill.
backfill_runs = Table(
    "backfill_runs",
    metadata,
    Column("backfill_id", Id, ForeignKey("backfills.id", ondelete="CASCADE"), primary_key=True),
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True, index=True),
    Column("state", Text),  # the run's state when a later backfill took it over
)
