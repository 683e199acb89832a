"""Assets, and conditions on them."""

from collections.abc import Iterable
from typing import Any

import msgspec
from airflow.sdk.definitions.asset import BaseAsset

from turbofan.bridge.describe.problems import Refused
from turbofan.bridge.describe.values import plain
from turbofan.core.spec import AssetCondition, AssetSpec


def listed(entries: Iterable[Any], task_id: str) -> tuple[AssetSpec, ...]:
    """The assets among inlets or outlets, which may hold lineage objects too."""
    assets = [_asset(_encoded(e), task_id) for e in entries if isinstance(e, BaseAsset)]
    return tuple(sorted(assets, key=msgspec.json.encode))


def condition(expression: Any) -> AssetCondition:
    return _condition(_encoded(expression))


def _encoded(asset: Any) -> dict[str, Any]:
    """One form for the SDK's classes and those that custom timetables hold."""
    from airflow.serialization.encoders import encode_asset_like

    return dict(encode_asset_like(asset))


def _condition(encoded: dict[str, Any]) -> AssetCondition:
    parts = encoded.get("objects", [encoded])
    assets = [_asset(part, None) for part in parts if "objects" not in part]
    nested = [_condition(part) for part in parts if "objects" in part]
    return AssetCondition(
        how="any" if encoded["__type"] == "asset_any" else "all",
        assets=tuple(sorted(assets, key=msgspec.json.encode)),
        nested=tuple(sorted(nested, key=msgspec.json.encode)),
    )


def _asset(encoded: dict[str, Any], task_id: str | None) -> AssetSpec:
    name, uri = str(encoded.get("name", "")), str(encoded.get("uri", ""))
    if "objects" in encoded:
        raise Refused(
            f"Task {task_id!r} has a condition (& or |) among its inlets or outlets. "
            "List the assets themselves.",
            task_id,
        )
    if "watchers" in encoded:
        raise Refused(
            f"Asset {name!r} has watchers, and asset watchers are not supported. "
            "Post its events to the REST API, or wait for them with a deferrable sensor.",
            task_id,
        )
    if "access_control" in encoded:
        raise Refused(
            f"Asset {name!r} is restricted to teams, and teams are not supported. "
            "Remove its access_control.",
            task_id,
        )
    if encoded["__type"] == "asset_ref":
        return AssetSpec("name_ref" if name else "uri_ref", name, uri)
    if encoded["__type"] == "asset_alias":
        return AssetSpec("alias", name, group=encoded["group"])
    return AssetSpec("asset", name, uri, encoded["group"], plain(encoded["extra"]))


def expression(condition: AssetCondition) -> dict[str, Any]:
    """The REST API's `asset_expression`."""
    parts = [_expression(asset) for asset in condition.assets]
    return {condition.how: parts + [expression(nested) for nested in condition.nested]}


def _expression(asset: AssetSpec) -> dict[str, Any]:
    fields = {"uri": asset.uri, "name": asset.name, "group": asset.group}
    kind = "asset_ref" if asset.kind.endswith("_ref") else asset.kind
    return {kind: {name: value for name, value in fields.items() if value}}
