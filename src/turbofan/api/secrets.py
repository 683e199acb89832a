"""What the routes of Variables and Connections share: edits that never store a mask."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from turbofan.api.bodies import Body, NoTeam
from turbofan.api.bulk import Bulk
from turbofan.api.routing import MAX_DATA_BODY_BYTES, Router
from turbofan.api.search import Page, Query
from turbofan.errors import Invalid
from turbofan.operations.actor import Actor
from turbofan.operations.secrets import SecretKind
from turbofan.store.access.users import Role
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.variables import Variable

S = TypeVar("S", Variable, Conn)


def admin_router(prefix: str) -> Router:
    return Router(prefix, read=Role.ADMIN, write=Role.ADMIN, max_body_bytes=MAX_DATA_BODY_BYTES)


class SecretBody(Body):
    """Has the record's fields, after `name`, which is the first of them."""

    name: str
    team_name: NoTeam = None


class SecretRoutes(Bulk[Any], Generic[S]):
    """All that it returns is masked."""

    def __init__(self, actor: Actor, kind: SecretKind[S]) -> None:
        super().__init__(actor)
        self.noun = kind.noun
        self._kind: SecretKind[S] = kind

    def page(self, query: Query) -> Page[S]:
        with self.api.read() as connection:
            page = query.page(connection, self._kind.names)
        return Page(self._kind.masked(self.actor, (item.name for item in page.items)), page.totals)

    def get(self, name: str) -> S:
        return self._kind.get(self.actor, name).masked(self.api.sensitive)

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
            return bool(self._kind.names.where(name=self.name(entity)).count(connection))

    def create(self, entities: Sequence[SecretBody], overwrite: bool) -> None:
        records = []
        for entity in entities:
            new = self._kind.record(entity.name, **self._fields(entity, None))
            stored = self._kind.find(self.actor, entity.name)
            records.append(new.unmasked(stored, self.api.sensitive) if stored else new)
        self._kind.put(self.actor, records, "overwrite" if overwrite else "fail")

    def update(self, entity: SecretBody, mask: list[str] | None) -> None:
        def change(stored: S) -> S:
            edited = replace(stored, **self._fields(entity, mask))
            return edited.unmasked(stored, self.api.sensitive)

        self._kind.edit(self.actor, entity.name, change)

    def delete(self, entity: SecretBody | str) -> None:
        self._kind.delete(self.actor, self.name(entity))

    def _fields(self, body: SecretBody, mask: list[str] | None) -> dict[str, Any]:
        editable = self._kind.record.__struct_fields__[1:]
        return {name: value for name, value in body.changes(mask).items() if name in editable}
