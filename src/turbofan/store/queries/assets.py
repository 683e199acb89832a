"""Assets, aliases, events and queued updates, for people to read."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, func, or_, select

from turbofan.store.assets import events
from turbofan.store.assets.assets import NAMES_ASSET, Asset, Role
from turbofan.store.assets.events import Event
from turbofan.store.listing import Condition, Field, Listing, columns
from turbofan.store.tables.assets import (
    alias_members,
    asset_aliases,
    asset_events,
    asset_queue,
    asset_uses,
    assets,
)
from turbofan.store.tables.dags import dags


class AssetSummary(Asset, frozen=True):
    last_event_id: int | None
    last_event_at: datetime | None


class Alias(Struct, frozen=True):
    id: int
    name: str
    group: str


class AliasMember(Alias, frozen=True):
    asset_id: int


class AssetUse(Struct, frozen=True):
    asset_id: int
    role: Role
    dag_id: str
    task_id: str | None
    created_at: datetime


class EventEntry(Struct, frozen=True):
    id: int
    asset_id: int
    name: str
    extra: dict[str, Any]
    source_dag_id: str | None
    source_run_id: str | None
    source_task_id: str | None
    source_map_index: int
    timestamp: datetime


class QueuedEvent(Struct, frozen=True):
    dag_id: str
    dag_display_name: str
    asset_id: int
    created_at: datetime


def _of_last_event(field: Field) -> Field:
    own = select(field).where(asset_events.c.asset_id == assets.c.id)
    return own.order_by(asset_events.c.id.desc()).limit(1).scalar_subquery()


def _used_by(dag_ids: Collection[str]) -> Condition:
    uses = select(asset_uses.c.id).where(NAMES_ASSET, asset_uses.c.dag_id.in_(dag_ids))
    return uses.correlate(assets).exists()


ASSETS = Listing(
    AssetSummary,
    assets,
    columns(assets)
    | {
        "last_event_id": _of_last_event(asset_events.c.id),
        "last_event_at": _of_last_event(asset_events.c.timestamp),
    },
    ("id",),
    filters={
        "dag_ids": _used_by,
        "named": lambda text: or_(
            *(name.icontains(text, autoescape=True) for name in (assets.c.name, assets.c.uri))
        ),
    },
)

ALIASES = Listing(Alias, asset_aliases, columns(asset_aliases), ("id",))

MEMBERSHIPS = Listing(
    AliasMember,
    asset_aliases.join(alias_members),
    columns(asset_aliases) | columns(alias_members),
    ("id", "asset_id"),
)

USES = Listing(
    AssetUse,
    asset_uses.join(assets, NAMES_ASSET),
    columns(asset_uses) | {"asset_id": assets.c.id},
    ("dag_id", "task_id", "id"),
)
"""The DAGs that an asset schedules, and the tasks that read and update it."""

_NAMES_ALIAS = (asset_uses.c.kind == "alias") & (asset_uses.c.name == asset_aliases.c.name)
ALIAS_USES = Listing(
    AssetUse,
    asset_uses.join(asset_aliases, _NAMES_ALIAS).join(alias_members),
    columns(asset_uses) | {"asset_id": alias_members.c.asset_id},
    ("dag_id", "task_id", "id"),
)
"""The same, through an alias that the asset has been updated through."""

EVENTS = Listing(
    EventEntry, asset_events.join(assets), columns(asset_events) | {"name": assets.c.name}, ("id",)
)

QUEUED_EVENTS = Listing(
    QueuedEvent,
    asset_queue.join(dags, dags.c.dag_id == asset_queue.c.dag_id),
    columns(asset_queue) | {"dag_display_name": func.coalesce(dags.c.display_name, dags.c.dag_id)},
    ("dag_id", "asset_id"),
)


def get_asset(connection: Connection, asset_id: int) -> AssetSummary:
    return ASSETS.where(id=asset_id).require(connection, f"No asset has the id {asset_id}.")


def whole_events(connection: Connection, event_ids: Sequence[int]) -> list[Event]:
    """These events, in this order, each with its asset, its aliases and the runs that it fed."""
    found = events.read(connection, [asset_events.c.id.in_(event_ids)])
    by_id = {event.id: event for event in found}
    return [by_id[event_id] for event_id in event_ids]
