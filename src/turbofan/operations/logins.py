"""Signing in, and telling whose a cookie or a token is.

There are three credentials. A browser's cookie names a session in the store, so that signing out
can end it. An API token is in the store too, until it is revoked. The token of Airflow's
`POST /auth/token` is a signed JWT and is not stored; it ends when it expires or its user's password
changes.
"""

import hmac
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

import jwt

from turbofan import clock
from turbofan.errors import Forbidden, TurbofanError, Unauthorized, Unavailable
from turbofan.operations.actor import StoreEdit
from turbofan.operations.sign_in_rules import SignInRules
from turbofan.protocol.messages import Author, Face
from turbofan.store.access import credentials, users
from turbofan.store.access.credentials import BrowserSession
from turbofan.store.access.users import Login, Role
from turbofan.store.database import Database

WINDOW_S = 300
MAX_FAILURES_OF_NAME_AT_ADDRESS = 5
MAX_FAILURES_OF_ADDRESS = 25
MAX_FAILURES_OF_NAME = 50
NOTE_USE_EVERY = timedelta(minutes=10)
"""How often the time of an API token's last use is written."""


class Throttled(TurbofanError):
    http_status = 429

    def __init__(self, wait_s: int) -> None:
        super().__init__(f"Too many failed logins. Try again in {wait_s} s.")
        self.wait_s = wait_s


class _Failure(NamedTuple):
    at: float
    name: str
    address: str


class Throttle:
    """Limits guessing. One address alone cannot lock a user out at other addresses."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._failures: deque[_Failure] = deque()

    def check(self, name: str, address: str) -> None:
        now = self._now()
        while self._failures and self._failures[0].at <= now - WINDOW_S:
            self._failures.popleft()
        of_name = [failure for failure in self._failures if failure.name == name]
        limits = (
            (MAX_FAILURES_OF_NAME, of_name),
            (MAX_FAILURES_OF_NAME_AT_ADDRESS, [f for f in of_name if f.address == address]),
            (MAX_FAILURES_OF_ADDRESS, [f for f in self._failures if f.address == address]),
        )
        blocking = [failures[-limit].at for limit, failures in limits if len(failures) >= limit]
        if blocking:
            raise Throttled(math.ceil(max(blocking) + WINDOW_S - now))

    def failed(self, name: str, address: str) -> None:
        self._failures.append(_Failure(self._now(), name, address))


class Identity(NamedTuple):
    name: str
    role: Role


class Authenticator:
    """Its methods block, and are safe from any thread."""

    def __init__(self, database: Database) -> None:
        self.rules = SignInRules.load(database.settings)
        self._database = database
        self._throttle = Throttle()
        self._one_login = threading.Lock()
        lifetime_s = database.settings.airflow.integer("api_auth", "jwt_expiration_time", 86_400)
        self.lifetime = timedelta(seconds=lifetime_s)

    def login(self, name: str, password: str, address: str) -> str:
        """Return a token for the API, or raise `Unauthorized` or `Throttled`."""
        login = self.check_password(name, password, address, "rest_api")
        self._record("sign_in", Author(name, "rest_api"), method="password", address=address)
        claims = {"sub": name, "exp": clock.now() + self.lifetime}
        return jwt.encode(claims, self._signing_key(login), "HS256")

    def sign_in(self, name: str, password: str, address: str) -> str:
        """Return the cookie of a new browser session, or raise as `login` does."""
        user = self.check_password(name, password, address, "ui").user
        session = BrowserSession(name, user.role, user.changed_at, clock.now() + self.lifetime)
        return self._open(session, method="password", address=address)

    def sign_in_with_claims(self, claims: Mapping[str, Any], address: str) -> str:
        """The same for someone whose claims the identity provider has signed."""
        rules = self.rules.oidc
        assert rules
        name, groups = rules.name_in(claims), rules.groups_in(claims)
        details = {"method": "oidc", "subject": str(claims["sub"])[:256], "address": address}
        role = rules.role_of(groups or [])
        if role is None:
            self._record("sign_in_refused", Author(name, "ui"), **details)
            cause = "none of your groups has a role here"
            if groups is None:
                cause = f"the identity provider sent no claim {rules.groups_claim!r}"
            raise Forbidden(f"You are known as {name}, but {cause}. Ask an admin for access.")
        return self._open(BrowserSession(name, role, None, clock.now() + self.lifetime), **details)

    def sign_out(self, cookie: str) -> None:
        if (who := self.owner_of_cookie(cookie)) is not None:
            with self._database.write() as connection:
                credentials.end_session(connection, cookie)
                StoreEdit(connection, Author(who.name, "ui")).record("sign_out")

    def check_password(self, name: str, password: str, address: str, face: Face) -> Login:
        if not self.rules.takes_passwords:
            raise Unauthorized(
                "Passwords are turned off here. Use single sign-on, or an API token in a script."
            )
        login = self._find(name)
        name, address = name[:256], address[:256]
        # One at a time: guesses sent together are all counted, and hashing takes bounded memory.
        with self._one_login:
            self._throttle.check(name, address)
            if users.password_matches(login, password) and login is not None:
                return login
            self._throttle.failed(name, address)
        # A name that belongs to nobody may be a password that was typed into the wrong field.
        author = Author(name if login else None, face)
        self._record("sign_in_refused", author, method="password", address=address)
        raise Unauthorized("The user name or the password is wrong.")

    def owner_of_cookie(self, cookie: str) -> Identity | None:
        """`None` if the session has ended, or the way in which it was opened no longer holds."""
        with self._database.read() as connection:
            session = credentials.find_session(connection, cookie)
            if session is None or session.expires_at <= clock.now():
                return None
            if session.password_set_at is None:
                holds = self.rules.oidc is not None
            else:
                login = users.find_login(connection, session.user_name)
                is_same = login is not None and login.user.changed_at == session.password_set_at
                holds = is_same and self.rules.takes_passwords
        return Identity(session.user_name, session.role) if holds else None

    def owner_of_token(self, token: str) -> Identity | None:
        """`None` if the token is not ours, has expired, or its user has changed since."""
        if token.startswith(credentials.TOKEN_PREFIX):
            return self._owner_of_api_token(token)
        try:
            name = jwt.decode(token, options={"verify_signature": False}).get("sub")
            login = self._find(name) if isinstance(name, str) else None
            if login is None or not self.rules.takes_passwords:
                return None
            jwt.decode(token, self._signing_key(login), ["HS256"], options={"require": ["exp"]})
        except jwt.InvalidTokenError:
            return None
        return Identity(login.user.name, login.user.role)

    def _owner_of_api_token(self, text: str) -> Identity | None:
        now = clock.now()
        with self._database.read() as connection:
            token = credentials.find_token(connection, text)
        if token is None or (token.expires_at and token.expires_at <= now):
            return None
        if token.last_used_at is None or now - token.last_used_at > NOTE_USE_EVERY:
            # Reading goes on while the store cannot be written.
            with suppress(Unavailable), self._database.write() as connection:
                credentials.note_use(connection, token.name, now)
        return Identity(f"token:{token.name}", token.role)

    def _open(self, session: BrowserSession, **details: str) -> str:
        with self._database.write() as connection:
            credentials.delete_expired_sessions(connection, clock.now())
            edit = StoreEdit(connection, Author(session.user_name, "ui"))
            edit.record("sign_in", role=session.role, **details)
            return credentials.open_session(connection, session)

    def _record(self, event: str, author: Author, **details: str) -> None:
        with self._database.write() as connection:
            StoreEdit(connection, author).record(event, **details)

    def _find(self, name: str) -> Login | None:
        with self._database.read() as connection:
            return users.find_login(connection, name)

    def _signing_key(self, login: Login) -> bytes:
        """Every server on one store derives the same key, and a new password gives a new one."""
        return hmac.digest(self._key, f"{login.user.role} {login.password_hash}".encode(), "sha256")

    @cached_property
    def _key(self) -> bytes:
        return self._database.cipher.derive("login tokens")
