"""Applies the API's edits to XComs, state stores and assets."""

from turbofan.errors import Conflict, NotFound
from turbofan.protocol.taskdata import (
    CreateAssetEvent,
    DropQueuedEvents,
    PutAssetState,
    PutTaskState,
    PutXCom,
    RemoveAssetState,
    RemoveTaskState,
    RemoveXCom,
)
from turbofan.protocol.values import encode
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs.assets import create_due_runs
from turbofan.scheduler.sdk.xcom_cache import XComCache
from turbofan.scheduler.transaction import Transaction
from turbofan.store.assets import assets, events
from turbofan.store.tasks import taskdata


@handles(PutXCom)
def put_xcom(tx: Transaction, command: PutXCom, *, cache: XComCache) -> None:
    value = encode("XCom", command.name, command.value)
    owner = taskdata.get_owner(tx.connection, command.key)
    exists = taskdata.has_xcom(tx.connection, owner, command.name)
    if exists and command.if_exists == "fail":
        raise Conflict(f"Task {owner.task_id!r} already has an XCom {command.name!r}.")
    if not exists and command.if_exists == "require":
        raise NotFound(f"Task {owner.task_id!r} has no XCom {command.name!r}.")
    taskdata.put_xcom(tx.connection, owner, command.name, value, tx.now)
    cache.forget(owner.run, owner.task_id, command.name)


@handles(RemoveXCom)
def remove_xcom(tx: Transaction, command: RemoveXCom, *, cache: XComCache) -> None:
    owner = taskdata.get_owner(tx.connection, command.key)
    if not taskdata.delete_xcom(tx.connection, owner, command.name):
        raise NotFound(f"Task {owner.task_id!r} has no XCom {command.name!r}.")
    cache.forget(owner.run, owner.task_id, command.name)


@handles(PutTaskState)
def put_task_state(tx: Transaction, command: PutTaskState) -> None:
    owner = taskdata.get_owner(tx.connection, command.key)
    taskdata.put_task_state(
        tx.connection, owner, command.name, command.value, tx.now, command.expires_at
    )


@handles(RemoveTaskState)
def remove_task_state(tx: Transaction, command: RemoveTaskState) -> None:
    if command.all_map_indexes:
        taskdata.clear_state_of_map(tx.connection, command.key)
        return
    owner = taskdata.get_owner(tx.connection, command.key)
    if command.name is None:
        taskdata.clear_task_state(tx.connection, *owner)
    else:
        taskdata.delete_task_state(tx.connection, owner, command.name)


@handles(PutAssetState)
def put_asset_state(tx: Transaction, command: PutAssetState) -> None:
    asset = assets.get(tx.connection, command.asset_id)
    assets.put_state(tx.connection, asset.id, command.name, command.value, tx.now, None)


@handles(RemoveAssetState)
def remove_asset_state(tx: Transaction, command: RemoveAssetState) -> None:
    asset = assets.get(tx.connection, command.asset_id)
    assets.delete_state(tx.connection, asset.id, command.name)


@handles(CreateAssetEvent)
def create_asset_event(tx: Transaction, command: CreateAssetEvent) -> int:
    asset = assets.get(tx.connection, command.asset_id)
    event_id = events.add(tx.connection, asset, command.extra, None, (), tx.now)
    for dag_id in events.enqueue(tx.connection, asset, (), tx.now):
        create_due_runs(tx, dag_id)
    return event_id


@handles(DropQueuedEvents)
def drop_queued_events(tx: Transaction, command: DropQueuedEvents) -> int:
    return events.dequeue(tx.connection, command.dag_id, command.asset_id, command.before)
