"""Managing who may get in: users with a password, their sessions, and API tokens."""

from datetime import timedelta

from turbofan import clock
from turbofan.errors import Invalid, NotFound
from turbofan.operations.actor import Actor
from turbofan.store.access import credentials, users
from turbofan.store.access.credentials import TOKENS, ApiToken
from turbofan.store.access.users import Role

MAX_TOKEN_DAYS = 3650


def add(actor: Actor, name: str, role: Role, password: str) -> None:
    with actor.write() as edit:
        users.add_user(edit.connection, name, role, password)
        edit.record("add_user", name=name, role=role)


def reset_password(actor: Actor, name: str, password: str) -> None:
    with actor.write() as edit:
        users.set_password(edit.connection, name, password)
        edit.record("reset_password", name=name)


def delete(actor: Actor, name: str) -> None:
    with actor.write() as edit:
        users.delete_user(edit.connection, name)
        edit.record("delete_user", name=name)


def sign_out(actor: Actor, name: str) -> int:
    """End every browser session of a user, by password or single sign-on. Returns how many."""
    with actor.write() as edit:
        credentials.delete_expired_sessions(edit.connection, clock.now())
        count = credentials.end_sessions_of(edit.connection, name)
        if not count:
            raise NotFound(f"Nobody is signed in as {name!r}. Letter case matters.")
        edit.record("sign_out_user", name=name)
    return count


def list_tokens(actor: Actor) -> list[ApiToken]:
    actor.require(Role.ADMIN)
    with actor.backend.read() as connection:
        return TOKENS.fetch(connection)


def create_token(actor: Actor, name: str, role: Role, days: int | None) -> tuple[ApiToken, str]:
    """Returns the token and its text. Without `days`, it lasts until it is revoked."""
    if days is not None and not 1 <= days <= MAX_TOKEN_DAYS:
        raise Invalid(f"A token can last 1 to {MAX_TOKEN_DAYS:,} days, not {days}.", field="days")
    now = clock.now()
    token = ApiToken(name, role, actor.name, now, now + timedelta(days=days) if days else None)
    with actor.write() as edit:
        text = credentials.add_token(edit.connection, token)
        edit.record("create_token", name=name, role=role)
    return token, text


def revoke_token(actor: Actor, name: str) -> None:
    with actor.write() as edit:
        credentials.delete_token(edit.connection, name)
        edit.record("revoke_token", name=name)
