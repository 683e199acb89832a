"""Logging in, and telling whose a token is."""

import hmac
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import jwt

from turbofan import clock
from turbofan.errors import TurbofanError, Unauthorized
from turbofan.store.access import users
from turbofan.store.access.users import Login, User
from turbofan.store.database import Database

WINDOW_S = 300
MAX_FAILURES_OF_NAME_AT_ADDRESS = 5
MAX_FAILURES_OF_ADDRESS = 25
MAX_FAILURES_OF_NAME = 50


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


class Authenticator:
    """Its methods block, and are safe from any thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._throttle = Throttle()
        self._one_login = threading.Lock()
        lifetime_s = database.settings.airflow.integer("api_auth", "jwt_expiration_time", 86_400)
        self.lifetime = timedelta(seconds=lifetime_s)

    def login(self, name: str, password: str, address: str) -> str:
        """Return a token, or raise `Unauthorized` or `Throttled`."""
        login = self.check_password(name, password, address)
        claims = {"sub": name, "exp": clock.now() + self.lifetime}
        return jwt.encode(claims, self._signing_key(login), "HS256")

    def check_password(self, name: str, password: str, address: str) -> Login:
        login = self._find(name)
        name, address = name[:256], address[:256]
        # One at a time: guesses sent together are all counted, and hashing takes bounded memory.
        with self._one_login:
            self._throttle.check(name, address)
            if not users.password_matches(login, password) or login is None:
                self._throttle.failed(name, address)
                raise Unauthorized("The user name or the password is wrong.")
        return login

    def user_of(self, token: str) -> User | None:
        """`None` if the token is not ours, has expired, or its user has changed since."""
        try:
            name = jwt.decode(token, options={"verify_signature": False}).get("sub")
            login = self._find(name) if isinstance(name, str) else None
            if login is None:
                return None
            jwt.decode(token, self._signing_key(login), ["HS256"], options={"require": ["exp"]})
        except jwt.InvalidTokenError:
            return None
        return login.user

    def _find(self, name: str) -> Login | None:
        with self._database.read() as connection:
            return users.find_login(connection, name)

    def _signing_key(self, login: Login) -> bytes:
        """Every server on one store derives the same key, and a new password gives a new one."""
        return hmac.digest(self._key, f"{login.user.role} {login.password_hash}".encode(), "sha256")

    @cached_property
    def _key(self) -> bytes:
        return self._database.cipher.derive("login tokens")
