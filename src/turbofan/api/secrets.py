"""What the routes of Variables and Connections share: edits that never store a mask."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from msgspec.structs import replace
from sqlalchemy import Connection

from turbofan.api.bodies import Body, NoTeam
from turbofan.api.bulk import Bulk
from turbofan.api.context import Backend
from turbofan.api.routing import MAX_DATA_BODY_BYTES, Router
from turbofan.api.search import Page, Query
from turbofan.errors import Invalid
from turbofan.store.access.users import Role
from turbofan.store.queries.admin import Named
from turbofan.store.queries.listing import Listing
from turbofan.store.secrets.cipher import Cipher
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.records import IfExists, Written
from turbofan.store.secrets.variables import Variable

S = TypeVar("S", Variable, Conn)


def admin_router(prefix: str) -> Router:
    return Router(prefix, read=Role.ADMIN, write=Role.ADMIN, max_body_bytes=MAX_DATA_BODY_BYTES)


class SecretBody(Body):
    """Has the record's fields, after `name`, which is the first of them."""

    name: str
    team_name: NoTeam = None


class Store(Protocol[S]):
    def find(self, connection: Connection, cipher: Cipher, name: str, /) -> S | None: ...
    def get(self, connection: Connection, cipher: Cipher, name: str, /) -> S: ...
    def delete(self, connection: Connection, name: str, /) -> None: ...
    def put(
        self, connection: Connection, cipher: Cipher, items: Sequence[S], if_exists: IfExists, /
    ) -> Written: ...


class Secrets(Bulk[Any], Generic[S]):
    """All that it returns is masked."""

    record: type[S]
    store: Store[S]
    names: ClassVar[Listing[Named]]

    def __init__(self, api: Backend) -> None:
        super().__init__(api)
        self._database = api.database
        self._cipher = api.database.cipher

    def page(self, query: Query) -> Page[S]:
        with self.api.read() as connection:
            page = query.page(connection, self.names)
            found = [self.store.get(connection, self._cipher, item.name) for item in page.items]
        return Page([record.masked(self.api.sensitive) for record in found], page.totals)

    def get(self, name: str) -> S:
        with self.api.read() as connection:
            return self.store.get(connection, self._cipher, name).masked(self.api.sensitive)

    def add(self, body: SecretBody) -> S:
        self.create([body], overwrite=False)
        return self.get(body.name)

    def patch(self, name: str, body: SecretBody, mask: list[str] | None) -> S:
        if body.name != name:
            raise Invalid(f"The body names {self.noun} {body.name!r}, and the path {name!r}.")
        self.update(body, mask)
        return self.get(name)

    def name(self, entity: SecretBody | str) -> str:
        return entity if isinstance(entity, str) else entity.name

    def exists(self, entity: SecretBody | str) -> bool:
        with self.api.read() as connection:
            return bool(self.names.where(name=self.name(entity)).count(connection))

    def create(self, entities: Sequence[SecretBody], overwrite: bool) -> None:
        with self._database.write() as connection:
            records = []
            for entity in entities:
                new = self.record(entity.name, **self._fields(entity, None))
                stored = self.store.find(connection, self._cipher, entity.name)
                records.append(new.unmasked(stored, self.api.sensitive) if stored else new)
            self.store.put(connection, self._cipher, records, "overwrite" if overwrite else "fail")

    def update(self, entity: SecretBody, mask: list[str] | None) -> None:
        with self._database.write() as connection:
            stored = self.store.get(connection, self._cipher, entity.name)
            edited = replace(stored, **self._fields(entity, mask))
            kept = edited.unmasked(stored, self.api.sensitive)
            self.store.put(connection, self._cipher, [kept], "overwrite")

    def delete(self, entity: SecretBody | str) -> None:
        with self._database.write() as connection:
            self.store.delete(connection, self.name(entity))

    def _fields(self, body: SecretBody, mask: list[str] | None) -> dict[str, Any]:
        editable = self.record.__struct_fields__[1:]
        return {name: value for name, value in body.changes(mask).items() if name in editable}
