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
from turbofan.protocol.work import InstanceKey
from turbofan.scheduler.runs.assets import create_due_runs
from turbofan.scheduler.turn import Turn, handles
from turbofan.store.assets import assets, events
from turbofan.store.tasks import taskdata
from turbofan.store.tasks.taskdata import Owner


@handles(PutXCom)
def put_xcom(turn: Turn, command: PutXCom) -> None:
    value = taskdata.encode("XCom", command.name, command.value)
    owner = _owner(turn, command.key)
    exists = taskdata.has_xcom(turn.connection, owner, command.name)
    if exists and command.if_exists == "fail":
        raise Conflict(f"Task {owner.task_id!r} already has an XCom {command.name!r}.")
    if not exists and command.if_exists == "require":
        raise NotFound(f"Task {owner.task_id!r} has no XCom {command.name!r}.")
    taskdata.put_xcom(turn.connection, owner, command.name, value, turn.now)
    turn.sequences.forget(owner.run, owner.task_id, command.name)


@handles(RemoveXCom)
def remove_xcom(turn: Turn, command: RemoveXCom) -> None:
    owner = _owner(turn, command.key)
    if not taskdata.delete_xcom(turn.connection, owner, command.name):
        raise NotFound(f"Task {owner.task_id!r} has no XCom {command.name!r}.")
    turn.sequences.forget(owner.run, owner.task_id, command.name)


@handles(PutTaskState)
def put_task_state(turn: Turn, command: PutTaskState) -> None:
    owner = _owner(turn, command.key)
    taskdata.put_task_state(
        turn.connection, owner, command.name, command.value, turn.now, command.expires_at
    )


@handles(RemoveTaskState)
def remove_task_state(turn: Turn, command: RemoveTaskState) -> None:
    if command.all_map_indexes:
        turn.flush()
        taskdata.clear_state_of_map(turn.connection, command.key)
        return
    owner = _owner(turn, command.key)
    if command.name is None:
        taskdata.clear_task_state(turn.connection, *owner)
    else:
        taskdata.delete_task_state(turn.connection, owner, command.name)


@handles(PutAssetState)
def put_asset_state(turn: Turn, command: PutAssetState) -> None:
    asset = assets.get(turn.connection, command.asset_id)
    assets.put_state(turn.connection, asset.id, command.name, command.value, turn.now, None)


@handles(RemoveAssetState)
def remove_asset_state(turn: Turn, command: RemoveAssetState) -> None:
    asset = assets.get(turn.connection, command.asset_id)
    assets.delete_state(turn.connection, asset.id, command.name)


@handles(CreateAssetEvent)
def create_asset_event(turn: Turn, command: CreateAssetEvent) -> int:
    asset = assets.get(turn.connection, command.asset_id)
    event_id = events.add(turn.connection, asset, command.extra, None, (), turn.now)
    for dag_id in events.enqueue(turn.connection, asset, (), turn.now):
        create_due_runs(turn, dag_id)
    return event_id


@handles(DropQueuedEvents)
def drop_queued_events(turn: Turn, command: DropQueuedEvents) -> int:
    return events.dequeue(turn.connection, command.dag_id, command.asset_id, command.before)


def _owner(turn: Turn, key: InstanceKey) -> Owner:
    turn.flush()
    return taskdata.get_owner(turn.connection, key)
