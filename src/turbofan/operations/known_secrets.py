"""The secrets that a server can know of, with which it masks what tasks have stored."""

import re
import threading
from collections.abc import Iterable
from contextlib import suppress

from sqlalchemy import Connection

from turbofan.errors import Unavailable
from turbofan.masking import finding
from turbofan.masking.masker import Masker
from turbofan.masking.names import Sensitive
from turbofan.store.database import Database
from turbofan.store.secrets import carried, connections, variables

_ORDINARY_WORD = re.compile(r"[A-Z]?[a-z]{,11}|[0-9]{,7}")
"""Such as `postgres` or `False`. To mask one in every run would garble pages, and give it away."""


class KnownSecrets:
    """One for each process. Only what has changed in the store is decrypted again."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._by_stamp: dict[tuple[str, ...], list[str]] = {}
        self._last_carried: int | None = None
        self._left_by_tasks = Masker.of(())
        self._masker: Masker | None = None

    def masker(self) -> Masker:
        """A new one, which knows the environment, the Variables and the Connections."""
        with self._lock, self._database.read() as connection:
            return self._current(connection).copy()

    def left_by_tasks(self) -> Masker:
        """Knows only what tasks have put into Variables and the data of assets."""
        with self._lock, self._database.read() as connection:
            self._read_carried(connection)
            return self._left_by_tasks

    def _current(self, connection: Connection) -> Masker:
        self._read_carried(connection)
        stamps = {("Variable", *stamp) for stamp in variables.stamps(connection)}
        stamps |= {("Connection", *stamp) for stamp in connections.stamps(connection)}
        if self._masker is None or stamps != self._by_stamp.keys():
            masker = Masker.load(self._database.settings)
            self._by_stamp = {
                stamp: self._by_stamp[stamp]
                if stamp in self._by_stamp
                else self._secrets_of(connection, masker.sensitive, stamp[0], stamp[1])
                for stamp in stamps
            }
            masker.learn(secret for secrets in self._by_stamp.values() for secret in secrets)
            masker.learn(_unusual(self._left_by_tasks))
            self._masker = masker
        return self._masker

    def _read_carried(self, connection: Connection) -> None:
        if (last := carried.last_lasting(connection)) != self._last_carried:
            self._left_by_tasks = Masker.of(carried.lasting(connection, self._database.cipher))
            self._last_carried, self._masker = last, None

    def _secrets_of(
        self, connection: Connection, sensitive: Sensitive, noun: str, name: str
    ) -> list[str]:
        cipher = self._database.cipher
        # One that no key opens must not take every page with it.
        with suppress(Unavailable):
            if noun == "Variable":
                value = variables.get(connection, cipher, name).value
                found = finding.in_variable(sensitive, name, value)
            else:
                conn = connections.get(connection, cipher, name)
                found = finding.in_connection(sensitive, conn.host, conn.password, conn.extra)
            return _unusual(found)
        return []


def _unusual(secrets: Iterable[str]) -> list[str]:
    return [secret for secret in secrets if not _ORDINARY_WORD.fullmatch(secret)]
