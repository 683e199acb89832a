"""Browser sessions and API tokens.

Each is a long random text that only its holder has. The store keeps its SHA-256 digest, so a copy
of the store signs nobody in.
"""

import hashlib
import secrets
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection

from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.store.access.users import NAME, Role
from turbofan.store.database import insert
from turbofan.store.listing import Listing, columns
from turbofan.store.tables.access import api_tokens, sessions

TOKEN_PREFIX = "tfan_"
"""Tells an API token from a login's token, and lets a secret scanner recognize one."""


class BrowserSession(Struct, frozen=True):
    user_name: str
    role: Role
    password_set_at: datetime | None
    """When the password that opened it was set. `None` for single sign-on."""
    expires_at: datetime


class ApiToken(Struct, frozen=True):
    name: str
    role: Role
    created_by: str | None
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None = None


TOKENS = Listing(ApiToken, api_tokens, columns(api_tokens), key=("name",))
_SESSIONS = Listing(BrowserSession, sessions, columns(sessions), key=("digest",))


def open_session(connection: Connection, session: BrowserSession) -> str:
    """Returns the text for the cookie."""
    cookie = secrets.token_urlsafe(32)
    connection.execute(sessions.insert().values(digest=_digest(cookie), **asdict(session)))
    return cookie


def find_session(connection: Connection, cookie: str) -> BrowserSession | None:
    return _SESSIONS.where(digest=_digest(cookie)).first(connection)


def end_session(connection: Connection, cookie: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.digest == _digest(cookie)))


def end_sessions_of(connection: Connection, user_name: str) -> int:
    return connection.execute(sessions.delete().where(sessions.c.user_name == user_name)).rowcount


def delete_expired_sessions(connection: Connection, now: datetime) -> None:
    connection.execute(sessions.delete().where(sessions.c.expires_at <= now))


def add_token(connection: Connection, token: ApiToken) -> str:
    """Returns the token's text, which cannot be had again."""
    if not NAME.fullmatch(token.name) or not token.name.strip("."):
        raise Invalid(
            f"A token's name is 1 to 200 letters, digits and . _ - + @, not {token.name[:80]!r}.",
            field="name",
        )
    text = TOKEN_PREFIX + secrets.token_urlsafe(32)
    statement = insert(connection, api_tokens).values(digest=_digest(text), **asdict(token))
    if not connection.scalar(statement.on_conflict_do_nothing().returning(api_tokens.c.name)):
        raise Conflict(
            f"API token {token.name!r} exists. Revoke it, or use another name.", field="name"
        )
    return text


def find_token(connection: Connection, text: str) -> ApiToken | None:
    return TOKENS.where(digest=_digest(text)).first(connection)


def note_use(connection: Connection, name: str, now: datetime) -> None:
    connection.execute(
        api_tokens.update().where(api_tokens.c.name == name).values(last_used_at=now)
    )


def delete_token(connection: Connection, name: str) -> None:
    if not connection.execute(api_tokens.delete().where(api_tokens.c.name == name)).rowcount:
        raise NotFound(f"There is no API token {name!r}. List them: turbofan tokens list")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
