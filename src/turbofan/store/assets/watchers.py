"""Asset watchers, and how their triggers are doing."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection

from turbofan.store.listing import Listing, columns
from turbofan.store.tables.assets import asset_watchers, assets


class Watcher(Struct, frozen=True):
    id: int
    asset_id: int
    asset_name: str
    name: str
    trigger: str
    classpath: str
    created_at: datetime
    is_wanted: bool
    worker: str | None
    last_event: str | None
    failed_at: datetime | None
    error: str | None
    """The last failure, until the trigger next fires or has run for a while."""

    @property
    def state(self) -> Literal["idle", "failing", "watching", "starting"]:
        if not self.is_wanted:
            return "idle"
        return "failing" if self.error else "watching" if self.worker else "starting"


class Declared(NamedTuple):
    asset_id: int
    name: str
    trigger: str
    classpath: str


WATCHERS = Listing(
    Watcher,
    asset_watchers.join(assets),
    columns(asset_watchers) | {"asset_name": assets.c.name},
    key=("id",),
)


def replace_all(connection: Connection, declared: Collection[Declared], now: datetime) -> None:
    stored = {
        Declared(each.asset_id, each.name, each.trigger, each.classpath): each.id
        for each in WATCHERS.fetch(connection)
    }
    if gone := [id for key, id in stored.items() if key not in declared]:
        connection.execute(asset_watchers.delete().where(asset_watchers.c.id.in_(gone)))
    if added := [each._asdict() for each in declared if each not in stored]:
        connection.execute(asset_watchers.insert().values(created_at=now, is_wanted=False), added)


def update(connection: Connection, trigger: str, **values: Any) -> None:
    of_trigger = asset_watchers.update().where(asset_watchers.c.trigger == trigger)
    connection.execute(of_trigger.values(**values))
