"""Assets, their events and their state, as a task sees them."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from turbofan.core.spec import AssetSpec
from turbofan.errors import NotFound
from turbofan.protocol.work import InstanceKey
from turbofan.scheduler.sdk.registry import OK, Caller, Reply, answers, missing
from turbofan.scheduler.transaction import Transaction
from turbofan.store.assets import assets
from turbofan.store.assets import events as asset_events
from turbofan.store.assets.assets import Asset
from turbofan.store.assets.events import Event


class _OfAsset(Struct, kw_only=True):
    name: str | None = None
    uri: str | None = None


class _Window(_OfAsset, kw_only=True):
    after: datetime | None = None
    before: datetime | None = None
    limit: int | None = None
    ascending: bool = True


class GetAssetEventByAsset(_Window):
    pass


class GetAssetEventByAssetAlias(_Window):
    alias_name: str


class GetAssetsByAlias(Struct):
    alias_name: str


class ValidateInletsAndOutlets(Struct):
    pass


class _AtKey(_OfAsset):
    key: str


class _Write(_AtKey):
    value: Any


class _Removal(_OfAsset):
    key: str | None = None


@answers(_OfAsset, names=("GetAssetByName", "GetAssetByUri"))
def get_asset(tx: Transaction, caller: Caller, request: _OfAsset) -> Reply:
    if asset := _find(tx, request):
        return {"type": "AssetResult", **_describe(asset)}
    detail = {"name": request.name} if request.name else {"uri": request.uri}
    return missing("ASSET_NOT_FOUND", **detail)


@answers(GetAssetsByAlias)
def get_members(tx: Transaction, caller: Caller, request: GetAssetsByAlias) -> Reply:
    members = assets.resolve(tx.connection, AssetSpec("alias", request.alias_name))
    return {"type": "AssetsByAliasResult", "assets": [_describe(asset) for asset in members]}


@answers(GetAssetEventByAsset)
def get_asset_events(tx: Transaction, caller: Caller, request: GetAssetEventByAsset) -> Reply:
    return _events(tx, _find(tx, request), request)


@answers(GetAssetEventByAssetAlias)
def get_alias_events(tx: Transaction, caller: Caller, request: GetAssetEventByAssetAlias) -> Reply:
    return _events(tx, request.alias_name, request)


@answers(ValidateInletsAndOutlets, reads_runs=False)
def validate(tx: Transaction, caller: Caller, request: ValidateInletsAndOutlets) -> Reply:
    task = caller.instance and caller.instance.spec
    named = (*task.inlets, *task.outlets) if task else ()
    inactive = [
        {"type": "Asset", "name": spec.name, "uri": spec.uri}
        for spec in named
        if spec.kind == "asset" and not assets.ensure(tx.connection, spec, tx.now).is_active
    ]
    return {"type": "InactiveAssetsResult", "inactive_assets": inactive}


def _by_name_or_uri(verb: str) -> tuple[str, ...]:
    return (f"{verb}AssetStateStoreByName", f"{verb}AssetStateStoreByUri")


@answers(_AtKey, names=_by_name_or_uri("Get"))
def get_state(tx: Transaction, caller: Caller, request: _AtKey) -> Reply:
    asset = _find(tx, request)
    if entry := asset and assets.find_state(tx.connection, asset.id, request.key):
        return {"type": "AssetStateStoreResult", "value": entry.value}
    return missing("ASSET_STORE_NOT_FOUND", key=request.key)


@answers(_Write, names=_by_name_or_uri("Set"))
def set_state(tx: Transaction, caller: Caller | None, request: _Write) -> Reply:
    """An asset watcher is no caller."""
    writer = None
    if caller:
        writer = InstanceKey(caller.run.dag_id, caller.run.run_id, caller.task_id, caller.map_index)
    asset = _get(tx, request)
    assets.put_state(tx.connection, asset.id, request.key, request.value, tx.now, writer)
    return OK


@answers(_Removal, names=_by_name_or_uri("Delete") + _by_name_or_uri("Clear"))
def delete_state(tx: Transaction, caller: Caller, request: _Removal) -> Reply:
    assets.delete_state(tx.connection, _get(tx, request).id, request.key)
    return OK


def _find(tx: Transaction, request: _OfAsset) -> Asset | None:
    if request.name and request.uri:
        spec = AssetSpec("asset", request.name, request.uri)
    elif request.name:
        spec = AssetSpec("name_ref", name=request.name)
    else:
        spec = AssetSpec("uri_ref", uri=request.uri or "")
    return next(iter(assets.resolve(tx.connection, spec)), None)


def _get(tx: Transaction, request: _OfAsset) -> Asset:
    asset = _find(tx, request)
    if asset is None:
        raise NotFound(f"No DAG declares an asset {request.name or request.uri!r}.")
    return asset


def _events(tx: Transaction, of: Asset | str | None, window: _Window) -> Reply:
    events = []
    if of is not None:
        events = asset_events.history(
            tx.connection, of, window.after, window.before, window.ascending, window.limit or None
        )
    return {"type": "AssetEventsResult", "asset_events": [_describe_event(e) for e in events]}


def _describe(asset: Asset) -> dict[str, Any]:
    return {"name": asset.name, "uri": asset.uri, "group": asset.group, "extra": asset.extra}


def _describe_event(event: Event) -> dict[str, Any]:
    return {
        "id": event.id,
        "asset": _describe(event.asset),
        "created_dagruns": [consumer.reference() for consumer in event.consumers],
        **event.facts(),
    }
