"""Reading the audit log, and deleting its old entries. `Actor` is what writes it."""

from collections.abc import Collection
from datetime import datetime

from turbofan.operations.actor import Actor
from turbofan.store.access import audit
from turbofan.store.access.audit import ENTRIES, AuditEntry
from turbofan.store.access.users import Role
from turbofan.store.listing import Listing


def visible_to(actor: Actor) -> Listing[AuditEntry]:
    """Only an admin sees the entries about Variables, Connections, users, tokens and sign-ins."""
    return ENTRIES if actor.role.includes(Role.ADMIN) else ENTRIES.where(admins_only=False)


def older_than(
    actor: Actor, cutoff: datetime, dag_ids: Collection[str] | None, but_not: Collection[str] | None
) -> Listing[AuditEntry]:
    """With a limit to some DAGs, the entries that are about no DAG are left out."""
    old = ENTRIES.where(at_lt=cutoff)
    if dag_ids is None and but_not is None:
        return old
    with actor.backend.read() as connection:
        found = {dag_id for (dag_id,) in old.count_by(connection, "dag_id") if dag_id}
    return old.where(dag_id=found.intersection(dag_ids or found).difference(but_not or ()))


def delete(actor: Actor, entries: Listing[AuditEntry]) -> int:
    with actor.write() as edit:
        count = audit.delete(edit.connection, entries)
        if count:
            edit.record("clean_audit_log", count=count)
    return count
