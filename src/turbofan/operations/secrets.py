"""Seeing and changing Variables and Connections, which only an admin may do."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from msgspec.structs import astuple
from sqlalchemy import Connection

from turbofan.errors import Invalid
from turbofan.masking.names import MASK
from turbofan.operations.actor import Actor, StoreEdit
from turbofan.protocol.default_connections import all_default_connections
from turbofan.store.access.users import Role
from turbofan.store.cipher import Cipher
from turbofan.store.listing import Listing
from turbofan.store.queries.admin import CONNECTION_NAMES, VARIABLE_NAMES, Named
from turbofan.store.secrets import connections, rotation, variables
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.records import IfExists, Written
from turbofan.store.secrets.variables import Variable

S = TypeVar("S", Variable, Conn)


class SecretTable(Protocol[S]):
    def find(self, connection: Connection, cipher: Cipher, name: str, /) -> S | None: ...

    def get(self, connection: Connection, cipher: Cipher, name: str, /) -> S: ...

    def every(self, connection: Connection, cipher: Cipher, /) -> list[S]: ...

    def delete(self, connection: Connection, name: str, /) -> None: ...

    def put(
        self, connection: Connection, cipher: Cipher, items: Sequence[S], if_exists: IfExists, /
    ) -> Written: ...


@dataclass(frozen=True)
class SecretKind(Generic[S]):
    """Variables or Connections. Only `masked` hides the secrets in what it returns."""

    noun: str
    record: type[S]
    names: Listing[Named]
    table: SecretTable[S]

    def find(self, actor: Actor, name: str) -> S | None:
        with actor.backend.read() as connection:
            return self.table.find(connection, _cipher(actor), name)

    def get(self, actor: Actor, name: str) -> S:
        with actor.backend.read() as connection:
            return self.table.get(connection, _cipher(actor), name)

    def every(self, actor: Actor) -> list[S]:
        with actor.backend.read() as connection:
            return self.table.every(connection, _cipher(actor))

    def masked(self, actor: Actor, names: Iterable[str]) -> list[S]:
        """Those of the names that exist."""
        with actor.backend.read() as connection:
            found = [self.table.find(connection, _cipher(actor), name) for name in names]
        return [record.masked(actor.backend.sensitive) for record in found if record]

    def put(self, actor: Actor, records: Sequence[S], if_exists: IfExists = "overwrite") -> Written:
        """All or nothing."""
        with actor.write() as edit:
            for record in records:
                self._refuse_mask(actor, record)
            written = self.table.put(edit.connection, _cipher(actor), records, if_exists)
            self._record(edit, "add", written.created)
            self._record(edit, "edit", written.updated)
        return written

    def edit(self, actor: Actor, name: str, change: Callable[[S], S]) -> None:
        """Read, change and write in one transaction, so that no other edit is lost."""
        with actor.write() as edit:
            stored = self.table.get(edit.connection, _cipher(actor), name)
            edited = change(stored)
            self._refuse_mask(actor, edited, stored)
            self.table.put(edit.connection, _cipher(actor), [edited], "overwrite")
            self._record(edit, "edit", [name])

    def delete(self, actor: Actor, name: str) -> None:
        with actor.write() as edit:
            self.table.delete(edit.connection, name)
            self._record(edit, "delete", [name])

    def _refuse_mask(self, actor: Actor, record: S, stored: S | None = None) -> None:
        """A copy of what a list shows has the mask where its secret should be."""
        sensitive = actor.backend.sensitive
        masks_before = stored.secrets(sensitive).count(MASK) if stored else 0
        if record.secrets(sensitive).count(MASK) > masks_before:
            raise Invalid(
                f"{self.noun} {astuple(record)[0]!r} has {MASK} in place of a secret. That is "
                "the mask, so give the secret itself."
            )

    def _record(self, edit: StoreEdit, verb: str, names: Iterable[str]) -> None:
        for name in names:
            edit.record(f"{verb}_{self.noun.lower()}", name=name)


VARIABLES: SecretKind[Variable] = SecretKind("Variable", Variable, VARIABLE_NAMES, variables)
CONNECTIONS: SecretKind[Conn] = SecretKind("Connection", Conn, CONNECTION_NAMES, connections)


def rotate_key(actor: Actor) -> int:
    """Encrypt every secret with the first of the keys. Returns how many there were."""
    cipher = _cipher(actor)
    with actor.write() as edit:
        count = rotation.rotate(edit.connection, cipher)
        edit.record("rotate_fernet_key", count=count)
    return count


def add_default_connections(actor: Actor) -> Written:
    return CONNECTIONS.put(actor, [Conn(**each) for each in all_default_connections()], "skip")


def _cipher(actor: Actor) -> Cipher:
    actor.require(Role.ADMIN)
    return actor.backend.database.cipher
