"""Task logs that must be readable from every server."""

from sqlalchemy import BigInteger, Column, ForeignKey, LargeBinary, Table, Text, UniqueConstraint

from turbofan.store.tables.base import Id, metadata

# A try's log is its chunks in the order of their ids.
log_chunks = Table(
    "log_chunks",
    metadata,
    Column("id", Id, primary_key=True),
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
    Column("task_id", Text, nullable=False),
    Column("map_index", BigInteger, nullable=False),
    Column("try_number", BigInteger, nullable=False),
    Column("name", Text, nullable=False),  # chosen by the sender, so that a repeat is dropped
    Column("size", BigInteger, nullable=False),  # before compression
    Column("data", LargeBinary, nullable=False),  # whole lines, compressed with zlib
    UniqueConstraint("run", "task_id", "map_index", "try_number", "name"),
    sqlite_autoincrement=True,
)

# The part of a try's log that has moved to the remote log store. Any chunks come after it.
remote_logs = Table(
    "remote_logs",
    metadata,
    Column("run", Id, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("map_index", BigInteger, primary_key=True, autoincrement=False),
    Column("try_number", BigInteger, primary_key=True, autoincrement=False),
    Column("path", Text, nullable=False),  # below [logging] remote_base_log_folder
    Column("start", BigInteger, nullable=False),  # the file may have held something before
    Column("size", BigInteger, nullable=False),
    Column("digest", Text, nullable=False),  # SHA-256
)
