"""Seeing and changing pools."""

from collections.abc import Iterable
from typing import Literal

from turbofan.errors import NotFound
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.protocol.commands import (
    DeletePool,
    EditPool,
    GetPools,
    PoolSettings,
    PoolUse,
    PutPools,
)
from turbofan.store.access.users import Role
from turbofan.store.queries.admin import POOLS


def every(backend: Backend) -> list[PoolSettings]:
    with backend.read() as connection:
        return POOLS.fetch(connection)


def get(backend: Backend, name: str) -> PoolSettings:
    missing = f"There is no pool {name!r}. List them: turbofan pools list"
    with backend.read() as connection:
        return POOLS.where(name=name).require(connection, missing)


def use_of(backend: Backend, name: str) -> PoolUse:
    """With its holders and waiters. A pool that tasks name has a use even if it does not exist."""
    for use in backend.ask(GetPools(name, detail=True)):
        return use
    raise NotFound(f"There is no pool {name!r}, and no task names it.")


def put(
    actor: Actor,
    pools: Iterable[PoolSettings],
    if_exists: Literal["fail", "overwrite", "resize"] = "overwrite",
) -> None:
    """All or nothing."""
    actor.send(PutPools(tuple(pools), if_exists), Role.ADMIN)


def edit(actor: Actor, change: EditPool) -> None:
    actor.send(change, Role.ADMIN)


def delete(actor: Actor, name: str) -> None:
    actor.send(DeletePool(name), Role.ADMIN)
