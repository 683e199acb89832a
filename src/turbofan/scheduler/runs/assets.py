"""Asset events, and the runs that they schedule."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection

from turbofan.core.model import Instance
from turbofan.core.outcomes import Succeeded
from turbofan.core.spec import AssetCondition, AssetSpec, DagSpec, RunSlot
from turbofan.core.states import RunType
from turbofan.protocol.work import InstanceKey
from turbofan.scheduler.runs import create
from turbofan.scheduler.transaction import Transaction
from turbofan.store.assets import assets, events
from turbofan.store.assets.assets import Asset, Use
from turbofan.store.tasks import history

_KINDS: dict[str, Literal["asset", "name_ref", "uri_ref"]] = {
    "Asset": "asset",
    "AssetNameRef": "name_ref",
    "AssetUriRef": "uri_ref",
}


def register(tx: Transaction, spec: DagSpec, served: bool) -> None:
    """Take in a new or changed DAG. Only a served one is scheduled by assets."""
    uses = list(_uses(spec))
    if not served:
        for use in uses:
            if use.asset.kind == "asset":
                assets.ensure(tx.connection, use.asset, tx.now)
        return
    assets.replace_uses(tx.connection, spec.dag_id, uses, tx.now)
    schedule = spec.schedule
    if schedule.assets is None:
        events.drop_consumer(tx.connection, spec.dag_id)
    else:
        events.set_consumer(tx.connection, spec.dag_id, schedule.assets, schedule.catchup)


def unregister(tx: Transaction, dag_id: str) -> None:
    """The DAG is no longer served. What it had queued waits for it to come back."""
    assets.replace_uses(tx.connection, dag_id, (), tx.now)
    events.suspend_consumer(tx.connection, dag_id)


def record_events(tx: Transaction, instance: Instance, outcome: Succeeded) -> None:
    if not outcome.outlets:
        return
    run = instance.run
    source = InstanceKey(run.dag_id, run.run_id, instance.spec.task_id, instance.map_index)
    woken: set[str] = set()
    for asset, extra, aliases in _updates(tx, outcome):
        events.add(tx.connection, asset, extra, source, aliases, tx.now)
        woken.update(events.enqueue(tx.connection, asset, aliases, tx.now))
    for dag_id in sorted(woken):
        create_due_runs(tx, dag_id)


def create_due_runs(tx: Transaction, dag_id: str) -> None:
    """Make one run of all that the DAG has queued, if that meets its condition and it has room."""
    waiting = events.waiting(tx.connection, dag_id)
    if waiting is None or not tx.options.uses_schedules or not tx.engine.has_room(dag_id):
        return
    if _is_met(tx.connection, waiting.condition, waiting.updated):
        slot = RunSlot(run_after=max(waiting.updated.values()))
        latest = tx.engine.dag(dag_id).latest
        if latest and latest.graph.spec.dialect == 2:
            date = create.free_date(tx, dag_id, slot.run_after)
            slot = RunSlot(date, date, date, date)
        run = create.create_run(
            tx,
            dag_id,
            run_type=RunType.ASSET_TRIGGERED,
            slot=slot,
            triggered_by="asset",
        )
        events.consume(tx.connection, dag_id, run.id)
        if slot.logical_date:
            tx.engine.set_interval(
                run, *_interval_of_sources(tx.connection, run.id, slot.run_after)
            )


def _interval_of_sources(
    connection: Connection, run_pk: int, date: datetime
) -> tuple[datetime, datetime]:
    """Airflow 2's data interval: it spans those of the runs that updated the assets."""
    moments = []
    for event in events.consumed_by(connection, run_pk):
        source = history.find_run(connection, event.source_dag_id or "", event.source_run_id or "")
        ends = (source.data_interval_start, source.data_interval_end) if source else (None,)
        moments += [end or event.timestamp for end in ends]
    return min(moments, default=date), max(moments, default=date)


def consumed_events(connection: Connection, run_pk: int) -> list[dict[str, Any]]:
    """The `consumed_asset_events` of the SDK's `DagRun`."""
    return [
        {
            "asset": {"name": event.asset.name, "uri": event.asset.uri, "extra": event.asset.extra},
            "source_aliases": [{"name": name} for name in event.aliases],
            **event.facts(),
        }
        for event in events.consumed_by(connection, run_pk)
    ]


def _uses(spec: DagSpec) -> Iterator[Use]:
    conditions = [spec.schedule.assets] if spec.schedule.assets else []
    while conditions:
        condition = conditions.pop()
        conditions += condition.nested
        yield from (Use("schedule", None, asset) for asset in condition.assets)
    for task in spec.tasks:
        yield from (Use("inlet", task.task_id, asset) for asset in task.inlets)
        yield from (Use("outlet", task.task_id, asset) for asset in task.outlets)


def _updates(tx: Transaction, outcome: Succeeded) -> list[tuple[Asset, dict[str, Any], list[str]]]:
    """Each asset that a task updated, with the event's extra and the aliases that it came by."""
    extras = {
        (event["dest_asset_key"]["name"], event["dest_asset_key"]["uri"]): event["extra"]
        for event in outcome.outlet_events
        if "source_alias_name" not in event
    }
    direct = {
        asset.id: asset
        for outlet in outcome.outlets
        if outlet["type"] in _KINDS
        for asset in assets.resolve(tx.connection, _spec_of(outlet))
        if asset.is_active
    }
    declared = {outlet["name"] for outlet in outcome.outlets if outlet["type"] == "AssetAlias"}
    # One update that went through several aliases is one event.
    aliased: dict[bytes, tuple[Asset, dict[str, Any], list[str]]] = {}
    for event in outcome.outlet_events:
        if (alias := event.get("source_alias_name", "")) in declared:
            key, asset_extra = event["dest_asset_key"], event.get("dest_asset_extra") or {}
            spec = AssetSpec("asset", key["name"], key["uri"], "asset", asset_extra)
            asset = assets.ensure(tx.connection, spec, tx.now)
            identity = msgspec.json.encode((spec, event["extra"]), order="sorted")
            aliases = aliased.setdefault(identity, (asset, event["extra"], []))[2]
            if alias not in aliases:
                aliases.append(alias)
    return [
        *((asset, extras.get((asset.name, asset.uri), {}), []) for asset in direct.values()),
        *aliased.values(),
    ]


def _spec_of(outlet: dict[str, Any]) -> AssetSpec:
    return AssetSpec(_KINDS[outlet["type"]], outlet.get("name") or "", outlet.get("uri") or "")


def _is_met(connection: Connection, condition: AssetCondition, updated: Collection[int]) -> bool:
    parts = [
        any(asset.id in updated for asset in assets.resolve(connection, spec))
        for spec in condition.assets
    ] + [_is_met(connection, nested, updated) for nested in condition.nested]
    return all(parts) if condition.how == "all" else any(parts)
