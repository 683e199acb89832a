"""The audit log: who changed what, when, and through which face. It holds names, never values."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection

from turbofan import clock
from turbofan.protocol.messages import Author
from turbofan.store import batch
from turbofan.store.listing import Listing, columns
from turbofan.store.tables.access import audit_log
from turbofan.store.tables.runs import runs


class AuditEvent(Struct, frozen=True):
    event: str
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None
    details: dict[str, Any] = {}
    admins_only: bool = False


class AuditEntry(AuditEvent, frozen=True, kw_only=True):
    id: int
    at: datetime
    owner: str | None
    face: str
    run: int | None
    """The run's primary key, while the run exists."""
    logical_date: datetime | None


_OF_RUN = (runs.c.dag_id == audit_log.c.dag_id) & (runs.c.run_id == audit_log.c.run_id)

ENTRIES = Listing(
    AuditEntry,
    audit_log.outerjoin(runs, _OF_RUN),
    columns(audit_log) | {"run": runs.c.id, "logical_date": runs.c.logical_date},
    key=("id",),
    filters={"event_not": audit_log.c.event.not_in},
)


def record(connection: Connection, author: Author, events: Iterable[AuditEvent]) -> None:
    """Call it in the transaction that makes the change, so that both are kept or neither."""
    who = {"at": clock.now(), "owner": author.name, "face": author.face}
    batch.append(connection, audit_log, (asdict(event) | who for event in events))


def delete(connection: Connection, entries: Listing[AuditEntry]) -> int:
    ids = entries.values("id").correlate(None)
    return connection.execute(sa.delete(audit_log).where(audit_log.c.id.in_(ids))).rowcount
