"""Logins: a name, a role and a hashed password."""

import os
import re
import secrets
from datetime import datetime
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy import Connection

from turbofan import clock
from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.store.database import Database, insert
from turbofan.store.tables.secrets import users

if TYPE_CHECKING:
    from argon2 import PasswordHasher

ADMIN = "admin"
PASSWORD_FILE = "initial_admin_password"
MAX_PASSWORD_LENGTH = 1024
NAME = re.compile(r"[\w.@+-]{1,200}")


class Role(StrEnum):
    """Each role may do all that the ones before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class User(Struct, frozen=True):
    name: str
    role: Role
    changed_at: datetime


class Login(Struct, frozen=True):
    user: User
    password_hash: str


class GeneratedPassword(Struct, frozen=True):
    password: str
    file: Path


def list_users(connection: Connection) -> list[User]:
    rows = connection.execute(sa.select(users).order_by(users.c.name))
    return [User(row.name, Role(row.role), row.changed_at) for row in rows]


def find_login(connection: Connection, name: str) -> Login | None:
    if not NAME.fullmatch(name):
        return None
    row = connection.execute(sa.select(users).where(users.c.name == name)).first()
    if row is None:
        return None
    return Login(User(row.name, Role(row.role), row.changed_at), row.password_hash)


def add_user(connection: Connection, name: str, role: Role, password: str) -> None:
    if not NAME.fullmatch(name):
        raise Invalid(f"A user's name is 1 to 200 letters, digits and . _ - + @, not {name!r}.")
    if not _insert(connection, name, role, password):
        raise Conflict(
            f"User {name!r} exists. Change the password: turbofan users reset-password {name}"
        )


def set_password(connection: Connection, name: str, password: str) -> None:
    """Also ends the user's sessions and tokens."""
    change = users.update().values(password_hash=_hash(password), changed_at=clock.now())
    _apply(connection, change, name)


def delete_user(connection: Connection, name: str) -> None:
    _apply(connection, users.delete(), name)


def password_matches(login: Login | None, password: str) -> bool:
    """Takes as long for a user who does not exist, so that timing gives no names away."""
    from argon2.exceptions import VerificationError

    if login is None:
        _hasher().hash(_encode(password))
        return False
    try:
        return _hasher().verify(login.password_hash, _encode(password))
    except VerificationError:
        return False


def ensure_admin(database: Database) -> GeneratedPassword | None:
    """Make sure that someone can log in. Returns the password if it was generated just now."""
    configured = database.settings.environ.get("TURBOFAN_ADMIN_PASSWORD")
    with database.write() as connection:
        if configured:
            login = find_login(connection, ADMIN)
            if login is None:
                _insert(connection, ADMIN, Role.ADMIN, configured)
            elif not password_matches(login, configured):
                set_password(connection, ADMIN, configured)
            return None
        if any(user.role is Role.ADMIN for user in list_users(connection)):
            return None
        password = secrets.token_urlsafe(18)
        if not _insert(connection, ADMIN, Role.ADMIN, password):
            return None
        # Written before the commit, so that a crash cannot leave a password that nobody knows.
        path = database.settings.home.path / PASSWORD_FILE
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print(password, file=file, flush=True)
            os.fsync(file.fileno())
        return GeneratedPassword(password, path)


def _insert(connection: Connection, name: str, role: Role, password: str) -> bool:
    row = {"name": name, "role": role, "password_hash": _hash(password), "changed_at": clock.now()}
    statement = insert(connection, users).values(row).on_conflict_do_nothing()
    return connection.execute(statement.returning(users.c.name)).first() is not None


def _apply(connection: Connection, change: sa.Update | sa.Delete, name: str) -> None:
    if not connection.execute(change.where(users.c.name == name)).rowcount:
        raise NotFound(f"There is no user {name!r}. List them: turbofan users list")


def _hash(password: str) -> str:
    if not 0 < len(password) <= MAX_PASSWORD_LENGTH:
        raise Invalid(f"A password must have 1 to {MAX_PASSWORD_LENGTH} characters.")
    return _hasher().hash(_encode(password))


def _encode(password: str) -> bytes:
    return password.encode(errors="surrogatepass")


@cache
def _hasher() -> "PasswordHasher":
    from argon2 import PasswordHasher

    # Argon2id with 19 MiB and one lane, so that a login does not take the tasks' cores.
    return PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
