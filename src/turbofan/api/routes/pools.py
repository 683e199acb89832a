"""Pools. Their use is the scheduler's own count."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Depends
from msgspec.structs import replace
from pydantic import Field

from turbofan.api.bodies import Body, NoTeam, Slots, UpdateMask
from turbofan.api.bulk import Bulk, BulkBody
from turbofan.api.context import Api, Asker
from turbofan.api.routing import V2, Document, Router
from turbofan.api.search import Query, Search, patterns, sortable
from turbofan.errors import Invalid, NotFound
from turbofan.operations import pools
from turbofan.operations.actor import Actor
from turbofan.protocol.commands import (
    EditPool,
    GetPools,
    PoolSettings,
    PoolUse,
)
from turbofan.store.access.users import Role
from turbofan.store.queries.admin import POOLS

router = Router(V2 + "/pools", write=Role.ADMIN)

_LISTING = Search(patterns("pool_name", "name"), sortable("name", id="name", pool="name"))


class NewPool(Body):
    name: str = Field(max_length=256)
    slots: Slots
    description: str | None = None
    include_deferred: bool = False
    rate: str | None = None
    team_name: NoTeam = None

    def over(self, stored: PoolSettings | None) -> PoolSettings:
        """What was not sent stays as it is."""
        sent = self.model_dump(exclude_unset=True, exclude={"team_name"})
        return replace(stored, **sent) if stored else PoolSettings(**sent)


class PoolPatch(Body):
    pool: str | None = None
    slots: Slots | None = None
    description: str | None = None
    include_deferred: bool | None = None
    rate: str | None = None
    team_name: NoTeam = None


@router.get("")
def list_pools(api: Api, query: Annotated[Query, Depends(_LISTING)]) -> Document:
    with api.read() as connection:
        page = query.page(connection, POOLS)
    uses = {use.name: use for use in api.ask(GetPools())}
    found = [_document(pool, uses[pool.name]) for pool in page.items if pool.name in uses]
    return {"pools": found, **page.totals}


@router.post("", status=201)
def create_pool(api: Api, actor: Asker, body: NewPool) -> Document:
    pools.put(actor, [body.over(None)], "fail")
    return show_pool(api, body.name)


@router.patch("")
def bulk_pools(actor: Asker, body: BulkBody[NewPool]) -> Document:
    return _Pools(actor).apply(body)


@router.get("/{name:path}")
def show_pool(api: Api, name: str) -> Document:
    for use in api.ask(GetPools(name)):
        if use.settings is not None:
            return _document(use.settings, use)
    raise NotFound(f"There is no pool {name!r}.")


@router.patch("/{name:path}")
def patch_pool(
    api: Api, actor: Asker, name: str, body: PoolPatch, update_mask: UpdateMask = None
) -> Document:
    if body.pool not in (None, name):
        raise Invalid(
            f"The body names pool {body.pool!r}, and the path {name!r}. "
            "To rename a pool, use PATCH /api/turbofan/pools/NAME."
        )
    _edit(actor, name, body.changes(update_mask))
    return show_pool(api, name)


@router.delete("/{name:path}", status=204)
def delete_pool(actor: Asker, name: str) -> None:
    pools.delete(actor, name)


def _edit(actor: Actor, name: str, changes: Document) -> None:
    edits: Document = {
        key: changes[key] for key in ("slots", "include_deferred") if changes.get(key) is not None
    }
    edits |= {key: changes[key] for key in ("description", "rate") if key in changes}
    pools.edit(actor, EditPool(name, **edits))


def _document(pool: PoolSettings, use: PoolUse) -> Document:
    return {
        "name": pool.name,
        "slots": pool.slots,
        "description": pool.description,
        "include_deferred": pool.include_deferred,
        "occupied_slots": use.occupied_slots,
        "running_slots": use.running_slots,
        "queued_slots": use.queued_slots,
        "scheduled_slots": use.scheduled_slots,
        "open_slots": -1 if pool.slots < 0 else max(0, pool.slots - use.occupied_slots),
        "deferred_slots": use.deferred_slots,
        "team_name": None,
        "rate": pool.rate,
        "slowed_to": use.slowed_to,
        "paused_until": use.paused_until,
    }


class _Pools(Bulk[NewPool]):
    noun = "pool"

    def name(self, entity: NewPool | str) -> str:
        return entity if isinstance(entity, str) else entity.name

    def exists(self, entity: NewPool | str) -> bool:
        with self.api.read() as connection:
            return bool(POOLS.where(name=self.name(entity)).count(connection))

    def create(self, entities: Sequence[NewPool], overwrite: bool) -> None:
        stored = {pool.name: pool for pool in pools.every(self.api)}
        wanted = [entity.over(stored.get(entity.name)) for entity in entities]
        pools.put(self.actor, wanted, "overwrite" if overwrite else "fail")

    def update(self, entity: NewPool, mask: list[str] | None) -> None:
        _edit(self.actor, entity.name, entity.changes(mask))

    def delete(self, entity: NewPool | str) -> None:
        pools.delete(self.actor, self.name(entity))
