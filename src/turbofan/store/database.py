"""Opening the store, and its transactions."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy import Connection

from turbofan.errors import Invalid, Unavailable
from turbofan.settings import Settings
from turbofan.store import schema
from turbofan.store.cipher import Cipher
from turbofan.store.prepared import Prepared

if TYPE_CHECKING:
    from sqlalchemy.dialects.sqlite import Insert

BUSY_TIMEOUT_S = 30
ROWS_A_BATCH = 2000
PAST_A_LIMIT = "54"
"""PostgreSQL's class of errors for a statement or a value that is too large for it."""
READ_ONLY = "25006"
"""What a PostgreSQL says after a fail-over to a replica, or a hosted one with a full disk."""

_SEVERAL_HOSTS = re.compile(r"([^:]+://(?:[^@]*@)?)([^@/?]*,[^@/?]*)((?:[/?].*)?)")


class Database:
    def __init__(self, settings: Settings) -> None:
        """Open the store, creating or migrating it first if need be."""
        self.settings = settings
        settings.home.create()
        url = _url(settings)
        self._backend = _backend(url)
        self.name = _name(url)
        """Says which store this is, and holds no credentials."""
        self.engine: sa.Engine = self._backend.create_engine(url, BUSY_TIMEOUT_S)
        try:
            self._key_proof = schema.bring_up_to_date(self)
        except BaseException:
            self.close()
            raise

    @cached_property
    def cipher(self) -> Cipher:
        """Raises `Invalid` if this process lacks the store's key."""
        return Cipher.for_store(self.settings, self._key_proof)

    def read(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one state of the store and blocks nobody."""
        return self._transaction(write=False)

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that is durable once the block ends. Writers take turns."""
        return self._transaction(write=True)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[Connection]:
        try:
            with (
                self.engine.connect() as connection,
                self._backend.transaction(connection, write, BUSY_TIMEOUT_S),
            ):
                yield connection
        except sa.exc.TimeoutError:
            raise Unavailable(f"Every connection to the store {self.name} is busy.") from None
        except sa.exc.DBAPIError as error:
            cause = cause_of(error)
            if is_outage(error):
                raise Unavailable(f"The store {self.name} cannot be used: {cause}") from error
            if isinstance(error, sa.exc.DataError | sa.exc.OperationalError):
                raise Invalid(f"The store cannot take this: {cause}") from error
            raise


def is_outage(error: Exception) -> bool:
    """Whether the store itself failed. If it only refused a statement, it would do so again."""
    if not isinstance(error, sa.exc.DBAPIError):
        return False
    # SQLite raises a plain DatabaseError for a damaged file.
    if error.connection_invalidated or type(error) is sa.exc.DatabaseError:
        return True
    code = getattr(error.orig, "sqlstate", None)
    if type(error) is not sa.exc.OperationalError:
        return code == READ_ONLY
    if name := getattr(error.orig, "sqlite_errorname", None):
        return bool(name != "SQLITE_ERROR")
    if code:
        return not code.startswith(PAST_A_LIMIT)
    # libpq gives no code, be it for a failed connection or for a statement that it will not send.
    return "number of parameters must be" not in str(error.orig)


def cause_of(error: Exception) -> str:
    """An error in one line, without the statement and the values that SQLAlchemy adds to it."""
    inner = error.orig if isinstance(error, sa.exc.StatementError) else error
    return str(inner).partition("\n")[0] or type(inner).__name__


def insert(connection: Connection, table: sa.Table) -> "Insert":
    """An INSERT with `on_conflict_do_update` and `on_conflict_do_nothing`, for either database."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)  # type: ignore[return-value]


def upsert(connection: Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert rows, or overwrite the given columns of those whose primary key exists."""
    # In batches, since PostgreSQL drops a writer that is silent while it prepares them all.
    for start in range(0, len(rows), ROWS_A_BATCH):
        batch = rows[start : start + ROWS_A_BATCH]
        _upsert_statement(connection, table, tuple(rows[0])).change(connection, batch)


_upserts: dict[tuple[str, sa.Table, tuple[str, ...]], Prepared] = {}


def _upsert_statement(connection: Connection, table: sa.Table, names: tuple[str, ...]) -> Prepared:
    key = (connection.dialect.name, table, names)
    if key not in _upserts:
        statement = insert(connection, table)
        changes = {n: statement.excluded[n] for n in names if not table.c[n].primary_key}
        _upserts[key] = Prepared(
            statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
        )
    return _upserts[key]


def _url(settings: Settings) -> sa.URL:
    if not settings.database_url:
        return sa.URL.create("sqlite", database=str(settings.home.database_file))
    # The URL is never quoted, because it may hold a password.
    malformed = Invalid(
        "The database URL must look like postgresql://user:password@host:5432/name or "
        "sqlite:////path/to/file.db. In a password, write @ as %40."
    )
    try:
        url = _parse(settings.database_url.strip())
    except (sa.exc.ArgumentError, ValueError):
        raise malformed from None
    kind = url.drivername.lower().partition("+")[0]
    if settings.uses_postgres and "@" not in f"{url.host}{url.database}":
        return url.set(drivername="postgresql")
    if kind == "sqlite" and url.database not in (None, "", ":memory:") and not url.host:
        return url.set(drivername="sqlite")
    raise malformed


def _parse(text: str) -> sa.URL:
    """libpq takes `host1:5432,host2:5432`, which SQLAlchemy wants as two lists in the query."""
    if not text.lower().startswith("postgres") or not (match := _SEVERAL_HOSTS.fullmatch(text)):
        return sa.make_url(text)
    before, hosts, after = match.groups()
    url = sa.make_url(before + after)
    addresses = [sa.make_url(f"postgresql://{host}") for host in hosts.split(",")]
    query = {
        "host": ",".join(address.host or "" for address in addresses),
        "port": ",".join(str(address.port or 5432) for address in addresses),
        # Otherwise libpq is content with the first that answers, even if that is a replica.
        "target_session_attrs": "read-write",
    }
    return url.set(query={**query, **url.query})


def _name(url: sa.URL) -> str:
    if url.drivername == "sqlite":
        return str(url.database)
    if isinstance(hosts := url.query.get("host"), str):
        return f"{url.drivername}://{hosts}/{url.database or ''}"
    return str(sa.URL.create(url.drivername, host=url.host, port=url.port, database=url.database))


def _backend(url: sa.URL) -> ModuleType:
    if url.drivername == "sqlite":
        from turbofan.store import sqlite

        return sqlite
    try:
        from turbofan.store import postgres
    except ImportError as error:
        raise Invalid(
            f"PostgreSQL needs its driver ({error}). Install it: pip install 'turbofan[postgres]'"
        ) from None
    return postgres
