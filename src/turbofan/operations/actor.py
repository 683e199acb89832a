"""Who is making a change, and the two ways in which a change is made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeVar

from sqlalchemy import Connection

from turbofan.errors import Forbidden
from turbofan.operations.backend import Backend
from turbofan.protocol.messages import Call
from turbofan.store.access.users import Role

R = TypeVar("R")

Face = Literal["cli", "rest_api", "ui"]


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

    def send(self, command: Call[R], needs: Role = Role.OPERATOR) -> R:
        """Have the scheduler make a change."""
        self.require(needs)
        return self.backend.scheduler.call(command)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Change what the scheduler does not keep: Variables, Connections and users."""
        self.require(Role.ADMIN)
        with self.backend.database.write() as connection:
            yield connection
