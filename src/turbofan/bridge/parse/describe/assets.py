"""Assets, and conditions on them."""

from collections.abc import Iterable
from typing import Any

import msgspec
from airflow.sdk import DAG, AssetAccessControl, AssetAny, serde
from airflow.sdk.definitions.asset import BaseAsset

from turbofan.bridge.parse.describe import known
from turbofan.bridge.parse.describe.problems import Refused
from turbofan.bridge.parse.describe.values import plain
from turbofan.core.spec import AssetCondition, AssetSpec, WatcherSpec


def listed(entries: Iterable[Any], task_id: str) -> tuple[AssetSpec, ...]:
    """The assets among inlets or outlets, which may hold lineage objects too."""
    assets = [_asset(entry, task_id) for entry in entries if isinstance(entry, BaseAsset)]
    return tuple(sorted(assets, key=msgspec.json.encode))


def condition(given: Any) -> AssetCondition:
    """The SDK's classes and those that scheduling timetables hold have the same attributes."""
    parts = getattr(given, "objects", [given])
    assets = [_asset(part, None) for part in parts if not hasattr(part, "objects")]
    nested = [condition(part) for part in parts if hasattr(part, "objects")]
    return AssetCondition(
        how="any"
        if isinstance(given, AssetAny) or getattr(given, "agg_func", all) is any
        else "all",
        assets=tuple(sorted(assets, key=msgspec.json.encode)),
        nested=tuple(sorted(nested, key=msgspec.json.encode)),
    )


def watchers(dag: DAG) -> tuple[WatcherSpec, ...]:
    """Of every asset that the DAG names."""
    named: list[Any] = [getattr(dag.timetable, "asset_condition", None)]
    named += [
        entry for task in dag.tasks for entry in (*(task.inlets or ()), *(task.outlets or ()))
    ]
    found = {}
    while named:
        asset = named.pop()
        named += getattr(asset, "objects", ())
        for watcher in getattr(asset, "watchers", ()):
            spec = _watcher(watcher, AssetSpec("asset", asset.name, asset.uri))
            found[msgspec.json.encode(spec)] = spec
    return tuple(found[key] for key in sorted(found))


def _watcher(watcher: Any, asset: AssetSpec) -> WatcherSpec:
    from airflow.triggers.base import BaseEventTrigger

    if not isinstance(watcher.trigger, BaseEventTrigger):
        raise Refused(
            f"Watcher {watcher.name!r} of asset {asset.name!r} has a "
            f"{type(watcher.trigger).__name__}, which would fire again and again for one event. "
            "Give it a BaseEventTrigger."
        )
    classpath, kwargs = watcher.trigger.serialize()
    return WatcherSpec(watcher.name, asset, classpath, serde.serialize(kwargs))


def _asset(asset: Any, task_id: str | None) -> AssetSpec:
    if hasattr(asset, "objects"):
        raise Refused(
            f"Task {task_id!r} has a condition (& or |) among its inlets or outlets. "
            "List the assets themselves.",
            task_id,
        )
    name, uri = str(getattr(asset, "name", "")), str(getattr(asset, "uri", ""))
    if not hasattr(asset, "group"):
        return AssetSpec("name_ref" if name else "uri_ref", name, uri)
    if not hasattr(asset, "extra"):
        return AssetSpec("alias", name, group=asset.group)
    if asset.access_control and asset.access_control != AssetAccessControl():
        raise Refused(
            f"Asset {name!r} is restricted to teams, and teams are not supported. "
            "Remove its access_control.",
            task_id,
        )
    known.check_asset(asset)
    return AssetSpec("asset", name, uri, asset.group, plain(asset.extra))


def expression(condition: AssetCondition) -> dict[str, Any]:
    """The REST API's `asset_expression`."""
    parts = [_expression(asset) for asset in condition.assets]
    return {condition.how: parts + [expression(nested) for nested in condition.nested]}


def _expression(asset: AssetSpec) -> dict[str, Any]:
    fields = {"uri": asset.uri, "name": asset.name, "group": asset.group}
    kind = "asset_ref" if asset.kind.endswith("_ref") else asset.kind
    return {kind: {name: value for name, value in fields.items() if value}}
