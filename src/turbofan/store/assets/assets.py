"""Assets, aliases, the DAGs that use them, and each asset's state."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, and_, exists, func, or_, select

from turbofan.core.spec import AssetSpec
from turbofan.errors import NotFound
from turbofan.protocol.values import encode
from turbofan.protocol.work import InstanceKey
from turbofan.store.database import insert, upsert
from turbofan.store.tables.assets import (
    alias_members,
    asset_aliases,
    asset_state,
    asset_uses,
    assets,
)

Role = Literal["schedule", "inlet", "outlet"]


class Asset(Struct, frozen=True):
    id: int
    name: str
    uri: str
    group: str
    extra: dict[str, Any]
    is_active: bool
    created_at: datetime
    updated_at: datetime


class Use(NamedTuple):
    role: Role
    task_id: str | None
    asset: AssetSpec


class AssetStateEntry(Struct, frozen=True):
    key: str
    value: Any
    updated_at: datetime
    updated_by: InstanceKey | None


_DECLARES = and_(
    asset_uses.c.kind == "asset",
    asset_uses.c.name == assets.c.name,
    asset_uses.c.uri == assets.c.uri,
)
NAMES_ASSET = or_(
    _DECLARES,
    and_(asset_uses.c.kind == "name_ref", asset_uses.c.name == assets.c.name, assets.c.is_active),
    and_(asset_uses.c.kind == "uri_ref", asset_uses.c.uri == assets.c.uri, assets.c.is_active),
)
"""Joins a use to the asset that it means."""
_IN_USE = or_(
    exists().where(_DECLARES).correlate(assets),
    exists().where(alias_members.c.asset_id == assets.c.id).correlate(assets),
)


def get(connection: Connection, asset_id: int) -> Asset:
    found = _assets(connection, assets.c.id == asset_id)
    if not found:
        raise NotFound(f"No asset has the id {asset_id}.")
    return found[0]


def resolve(connection: Connection, spec: AssetSpec) -> list[Asset]:
    """The asset itself, the active one that a reference means, or the members of an alias."""
    named, located = assets.c.name == spec.name, assets.c.uri == spec.uri
    match spec.kind:
        case "asset":
            return _assets(connection, named, located)
        case "name_ref":
            return _assets(connection, named, assets.c.is_active)
        case "uri_ref":
            return _assets(connection, located, assets.c.is_active)
        case "alias":
            members = select(alias_members.c.asset_id).join(asset_aliases)
            return _assets(
                connection, assets.c.id.in_(members.where(asset_aliases.c.name == spec.name))
            )


def ensure(connection: Connection, spec: AssetSpec, now: datetime) -> Asset:
    """The asset, created if it is new, and active unless one in use has its name or its URI."""
    found = resolve(connection, spec)
    if not found:
        values = {"name": spec.name, "uri": spec.uri, "group": spec.group, "extra": spec.extra}
        connection.execute(
            assets.insert().values(**values, is_active=False, created_at=now, updated_at=now)
        )
        found = resolve(connection, spec)
    return _activate(connection, found[0])


def ensure_alias(connection: Connection, name: str, group: str = "asset") -> int:
    connection.execute(
        insert(connection, asset_aliases).values(name=name, group=group).on_conflict_do_nothing()
    )
    query = select(asset_aliases.c.id).where(asset_aliases.c.name == name)
    alias_id: int = connection.execute(query).scalar_one()
    return alias_id


def replace_uses(connection: Connection, dag_id: str, uses: Iterable[Use], now: datetime) -> None:
    """Make these a served DAG's uses, and settle which assets are active as a result."""
    own = asset_uses.c.dag_id == dag_id
    columns = ("role", "task_id", "kind", "name", "uri")
    query = select(asset_uses.c.id, *asset_uses.c[columns]).where(own)
    before = {tuple(row[1:]): row.id for row in connection.execute(query)}
    after = {(u.role, u.task_id, u.asset.kind, u.asset.name, u.asset.uri): u.asset for u in uses}
    if not before and not after:
        return
    declared = connection.scalars(select(assets.c.id).join(asset_uses, _DECLARES).where(own)).all()
    if dropped := [use_id for key, use_id in before.items() if key not in after]:
        connection.execute(asset_uses.delete().where(asset_uses.c.id.in_(dropped)))
    if added := [dict(zip(columns, key, strict=True)) for key in after if key not in before]:
        connection.execute(asset_uses.insert().values(dag_id=dag_id, created_at=now), added)
    for spec in after.values():
        if spec.kind == "alias":
            ensure_alias(connection, spec.name, spec.group)
        elif spec.kind == "asset":
            _redefine(connection, ensure(connection, spec, now), spec, now)
    if dropped:
        orphans = assets.update().where(assets.c.id.in_(declared), ~_IN_USE)
        connection.execute(orphans.values(is_active=False))
        for waiting in _assets(connection, ~assets.c.is_active, _IN_USE):
            _activate(connection, waiting)


def _assets(connection: Connection, *where: ColumnElement[bool]) -> list[Asset]:
    query = select(assets).where(*where).order_by(assets.c.id)
    return [Asset(*row) for row in connection.execute(query)]


def _activate(connection: Connection, asset: Asset) -> Asset:
    if asset.is_active:
        return asset
    rival = and_(assets.c.is_active, or_(assets.c.name == asset.name, assets.c.uri == asset.uri))
    if _assets(connection, rival, _IN_USE):
        return asset
    connection.execute(assets.update().where(rival).values(is_active=False))
    connection.execute(assets.update().where(assets.c.id == asset.id).values(is_active=True))
    return msgspec.structs.replace(asset, is_active=True)


def _redefine(connection: Connection, asset: Asset, spec: AssetSpec, now: datetime) -> None:
    if (asset.group, asset.extra) != (spec.group, spec.extra):
        change = assets.update().where(assets.c.id == asset.id)
        connection.execute(change.values(group=spec.group, extra=spec.extra, updated_at=now))


_STATE = select(*asset_state.c[AssetStateEntry.__struct_fields__])


def find_state(connection: Connection, asset_id: int, key: str) -> AssetStateEntry | None:
    query = _STATE.where(asset_state.c.asset_id == asset_id, asset_state.c.key == key)
    row = connection.execute(query).first()
    return None if row is None else _entry(*row)


def page_state(
    connection: Connection, asset_id: int, limit: int, offset: int
) -> tuple[list[AssetStateEntry], int]:
    own = asset_state.c.asset_id == asset_id
    query = _STATE.where(own).order_by(asset_state.c.key).limit(limit).offset(offset)
    entries = [_entry(*row) for row in connection.execute(query)]
    return entries, connection.execute(select(func.count()).where(own)).scalar_one()


def put_state(
    connection: Connection,
    asset_id: int,
    key: str,
    value: Any,
    now: datetime,
    writer: InstanceKey | None,
) -> None:
    row = {"value": encode("asset state", key, value), "updated_at": now, "updated_by": writer}
    upsert(connection, asset_state, [{"asset_id": asset_id, "key": key} | row])


def delete_state(connection: Connection, asset_id: int, key: str | None) -> None:
    """Delete one key, or with `None` all of them."""
    statement = asset_state.delete().where(asset_state.c.asset_id == asset_id)
    connection.execute(statement if key is None else statement.where(asset_state.c.key == key))


def _entry(key: str, value: Any, updated_at: datetime, writer: Any) -> AssetStateEntry:
    return AssetStateEntry(key, value, updated_at, writer and InstanceKey(**writer))
