"""Who is making a change, and the two ways in which a change is made.

Both check the role, and both put the change into the audit log in the transaction that makes it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace
from sqlalchemy import Connection

from turbofan.errors import Forbidden
from turbofan.operations.backend import Backend
from turbofan.protocol.messages import Author, Change, Face
from turbofan.store.access import audit
from turbofan.store.access.audit import AuditEvent
from turbofan.store.access.users import Role

R = TypeVar("R")


@dataclass(frozen=True)
class StoreEdit:
    """A transaction that changes what the scheduler does not keep, such as a Variable or a user."""

    connection: Connection
    author: Author

    def record(self, event: str, **details: object) -> None:
        """Add an entry that only admins see. Give names, and never a value."""
        entry = AuditEvent(event, details=details, admins_only=True)
        audit.record(self.connection, self.author, [entry])


@dataclass(frozen=True)
class Actor:
    backend: Backend
    name: str | None
    """`None` on the command line, for an account that the operating system has no name for."""
    role: Role
    face: Face

    def require(self, role: Role) -> None:
        if not self.role.includes(role):
            raise Forbidden(
                f"This needs the role {role.value!r}, and user {self.name!r} has "
                f"{self.role.value!r}."
            )

    def send(self, command: Change[R], needs: Role = Role.OPERATOR) -> R:
        """Have the scheduler make a change."""
        self.require(needs)
        return self.backend.scheduler.call(replace(command, author=Author(self.name, self.face)))

    @contextmanager
    def write(self) -> Iterator[StoreEdit]:
        self.require(Role.ADMIN)
        with self.backend.database.write() as connection:
            yield StoreEdit(connection, Author(self.name, self.face))
