"""The state that tasks keep for themselves and for assets."""

from datetime import timedelta
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Depends
from msgspec.structs import asdict
from pydantic import field_validator

from turbofan import clock
from turbofan.api.bodies import Body, Integer, ZonedMoment
from turbofan.api.context import Api, Asker
from turbofan.api.failures import unprocessable
from turbofan.api.routes.runs import find_run
from turbofan.api.routing import TASK, V2, Document, Router
from turbofan.api.search import Query, Search
from turbofan.errors import NotFound
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.operations.masking import Visible
from turbofan.operations.written_masks import refuse_in_data
from turbofan.protocol.taskdata import (
    PutAssetState,
    PutTaskState,
    RemoveAssetState,
    RemoveTaskState,
)
from turbofan.protocol.work import InstanceKey
from turbofan.store.assets import assets
from turbofan.store.tasks import taskdata

router = Router(V2)

_OF_TASK = TASK + "/state-store"
_OF_ASSET = "/assets/{asset_id}/state-store"

Paging = Annotated[Query, Depends(Search())]


class Value(Body):
    value: Any

    @field_validator("value")
    @classmethod
    def _not_null(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("the value cannot be null. Delete the key instead")
        return value

    def checked(self, api: Backend) -> Any:
        limit = api.config.integer("state_store", "max_value_storage_bytes", 65_535)
        if 0 < limit < len(msgspec.json.encode(self.value)):
            problem = f"The value is over [state_store] max_value_storage_bytes, {limit:,}."
            raise unprocessable(problem, "body", "value")
        return self.value


class ExpiringValue(Value):
    expires_at: ZonedMoment | Literal["default"] | None = "default"


@router.get(_OF_TASK)
def list_task_state(
    api: Api,
    actor: Asker,
    dag_id: str,
    run_id: str,
    task_id: str,
    query: Paging,
    map_index: Integer = -1,
) -> Document:
    with api.read() as connection:
        owner = taskdata.get_owner(connection, InstanceKey(dag_id, run_id, task_id, map_index))
        entries, total = taskdata.page_task_state(connection, owner, query.limit, query.offset)
    visible = Visible(actor, [owner.run])
    return {
        "task_state_store": [_task_document(visible, entry) for entry in entries],
        "total_entries": total,
    }


@router.delete(_OF_TASK, status=204)
def clear_task_state(
    actor: Asker,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: Integer = -1,
    all_map_indices: bool = False,
) -> None:
    instance = InstanceKey(dag_id, run_id, task_id, map_index)
    actor.send(RemoveTaskState(instance, None, all_map_indices))


@router.get(_OF_TASK + "/{key:path}")
def read_task_state(
    api: Api,
    actor: Asker,
    dag_id: str,
    run_id: str,
    task_id: str,
    key: str,
    map_index: Integer = -1,
) -> Document:
    entry = _task_entry(api, InstanceKey(dag_id, run_id, task_id, map_index), key)
    return _task_document(Visible(actor, [find_run(api, dag_id, run_id).id]), entry)


@router.put(_OF_TASK + "/{key:path}", status=204)
def put_task_state(
    api: Api,
    actor: Asker,
    dag_id: str,
    run_id: str,
    task_id: str,
    key: str,
    body: ExpiringValue,
    map_index: Integer = -1,
) -> None:
    if isinstance(body.expires_at, str):
        days = api.config.integer("state_store", "default_retention_days", 30)
        expires_at = clock.now() + timedelta(days=days) if days > 0 else None
    else:
        expires_at = body.expires_at
    instance = InstanceKey(dag_id, run_id, task_id, map_index)
    _put_task_state(actor, PutTaskState(instance, key, body.checked(api), expires_at))


@router.patch(_OF_TASK + "/{key:path}")
def change_task_state(
    api: Api,
    actor: Asker,
    dag_id: str,
    run_id: str,
    task_id: str,
    key: str,
    body: Value,
    map_index: Integer = -1,
) -> None:
    instance = InstanceKey(dag_id, run_id, task_id, map_index)
    expires_at = _task_entry(api, instance, key).expires_at
    _put_task_state(actor, PutTaskState(instance, key, body.checked(api), expires_at))


@router.delete(_OF_TASK + "/{key:path}", status=204)
def delete_task_state(
    actor: Asker, dag_id: str, run_id: str, task_id: str, key: str, map_index: Integer = -1
) -> None:
    actor.send(RemoveTaskState(InstanceKey(dag_id, run_id, task_id, map_index), key))


@router.get(_OF_ASSET)
def list_asset_state(api: Api, actor: Asker, asset_id: Integer, query: Paging) -> Document:
    with api.read() as connection:
        assets.get(connection, asset_id)
        entries, total = assets.page_state(connection, asset_id, query.limit, query.offset)
    visible = Visible(actor)
    return {
        "asset_state_store": [_asset_document(visible, entry) for entry in entries],
        "total_entries": total,
    }


@router.delete(_OF_ASSET, status=204)
def clear_asset_state(actor: Asker, asset_id: Integer) -> None:
    actor.send(RemoveAssetState(asset_id, None))


@router.get(_OF_ASSET + "/{key:path}")
def read_asset_state(api: Api, actor: Asker, asset_id: Integer, key: str) -> Document:
    with api.read() as connection:
        asset = assets.get(connection, asset_id)
        entry = assets.find_state(connection, asset_id, key)
    if entry is None:
        raise NotFound(f"Asset {asset.name!r} has no state under the key {key!r}.")
    return _asset_document(Visible(actor), entry)


@router.put(_OF_ASSET + "/{key:path}", status=204)
def put_asset_state(api: Api, actor: Asker, asset_id: Integer, key: str, body: Value) -> None:
    with api.read() as connection:
        stored = assets.find_state(connection, asset_id, key)
    refuse_in_data(actor, f"the state {key!r}", body.value, stored and stored.value)
    actor.send(PutAssetState(asset_id, key, body.checked(api)))


@router.delete(_OF_ASSET + "/{key:path}", status=204)
def delete_asset_state(actor: Asker, asset_id: Integer, key: str) -> None:
    actor.send(RemoveAssetState(asset_id, key))


def _put_task_state(actor: Actor, change: PutTaskState) -> None:
    with actor.backend.read() as connection:
        owner = taskdata.get_owner(connection, change.key)
        stored = taskdata.find_task_state(connection, owner, change.name)
    what = f"the state {change.name!r}"
    refuse_in_data(actor, what, change.value, stored and stored.value, owner.run)
    actor.send(change)


def _task_entry(api: Backend, instance: InstanceKey, key: str) -> taskdata.StateEntry:
    with api.read() as connection:
        entry = taskdata.find_task_state(connection, taskdata.get_owner(connection, instance), key)
    if entry is None:
        raise NotFound(f"Task {instance.task_id!r} has no state under the key {key!r}.")
    return entry


def _task_document(visible: Visible, entry: taskdata.StateEntry) -> Document:
    return asdict(entry) | {"value": visible.value(entry.value, entry.key)}


def _asset_document(visible: Visible, entry: assets.AssetStateEntry) -> Document:
    writer = {"kind": "task", **asdict(entry.updated_by)} if entry.updated_by else {"kind": "api"}
    return {
        "key": entry.key,
        "value": visible.value(entry.value, entry.key),
        "updated_at": entry.updated_at,
        "last_updated_by": writer,
    }
