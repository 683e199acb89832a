"""The lease that makes one process the scheduler.

Taking it raises its term. Writers take turns, and each of the scheduler's transactions checks
the term, so one that has lost the lease commits nothing, whatever it believes.
"""

from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, select

from turbofan.procs.identity import ProcessId
from turbofan.store.batch import Batch
from turbofan.store.prepared import Prepared
from turbofan.store.tables.cluster import lease

RENEW_S = 3.0
TTL_S = 10.0
"""A stand-by takes a lease that it has seen unchanged for this long, by its own clock."""


class Deposed(Exception):
    """Another process holds the lease now."""


class Holder(Struct, frozen=True):
    process: ProcessId
    serving: bool
    """A `turbofan serve`, and not a command that schedules because nobody else does."""
    host: str
    port: int
    token: str
    """Opens a connection. Whoever can read the store may talk to the scheduler."""
    key_id: str = ""
    """Stands for the key that it encrypts with."""


class Lease(Struct, frozen=True):
    term: int
    holder: Holder | None
    renewed_at: datetime | None
    revision: int


_READ = select(lease.c.term, lease.c.holder, lease.c.renewed_at, lease.c.revision)
_TERM = Prepared(select(lease.c.term))


def read(connection: Connection) -> Lease:
    term, holder, renewed_at, revision = connection.execute(_READ).one()
    return Lease(term, msgspec.convert(holder, Holder | None), renewed_at, revision)


def take(connection: Connection, seen: Lease, holder: Holder, now: datetime) -> int | None:
    """Returns the new term, or `None` if the lease is no longer as it was seen."""
    if read(connection) != seen:
        return None
    connection.execute(lease.update().values(term=seen.term + 1, holder=holder, renewed_at=now))
    return seen.term + 1


def renew(batch: Batch, term: int, revision: int, now: datetime) -> None:
    """This also writes the batch, with which it shares a round trip."""
    row = {"term": term, "revision": revision, "renewed_at": now}
    if not batch.write_and_update(lease, row, by="term"):
        raise Deposed


def check(connection: Connection, term: int) -> None:
    if _TERM.scalar(connection, {}) != term:
        raise Deposed


def release(connection: Connection, term: int) -> None:
    connection.execute(lease.update().where(lease.c.term == term).values(holder=None))
