"""The progress of streams, for people to watch. Checkpoints are in the task state."""

from sqlalchemy import BigInteger, Column, Float, Integer, Table, Text

from turbofan.store.tables.base import Instant, Json, metadata
from turbofan.store.tables.runs import instance_key

stream_progress = Table(
    "stream_progress",
    metadata,
    *instance_key(),
    Column("total", BigInteger),  # NULL while it is not known
    Column("succeeded", BigInteger, nullable=False),
    Column("failed", BigInteger, nullable=False),
    Column("skipped", BigInteger, nullable=False),
    Column("running", Integer, nullable=False),
    Column("rate", Float, nullable=False),  # items a second, lately
    Column("settled_try", Integer),  # the try after which no retry will change the counts
    Column("input_digest", Text),  # of the input that a shard has read
    Column("input_try", Integer),  # the try that read it; NULL if the shard runs again to read it
    Column("updated_at", Instant, nullable=False),
    Column("steps", Json),  # a list of StepProgress
    Column("shards", Integer),
    Column("input_size", BigInteger),  # of all shards together
)

failed_items = Table(
    "failed_items",
    metadata,
    *instance_key(),
    Column("item", BigInteger, primary_key=True, autoincrement=False),
    Column("try_number", Integer, nullable=False),
    Column("input", Text, nullable=False),  # masked, like the error
    Column("error", Text, nullable=False),
    Column("step", Text),  # of a pipeline
)
