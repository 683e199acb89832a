"""XComs. Values are shown as they are stored, so no user's class is ever loaded here."""

import json
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import Depends
from pydantic import AfterValidator, Field

from turbofan.api.bodies import Body, Integer, unless_any
from turbofan.api.context import Api, Asker
from turbofan.api.documents import display_names
from turbofan.api.routing import MAX_DATA_BODY_BYTES, TASK, V2, Document, Router
from turbofan.api.search import (
    Conditions,
    Filter,
    Query,
    Search,
    Text,
    patterns,
    ranges,
    sortable,
)
from turbofan.errors import Invalid
from turbofan.operations.backend import Backend
from turbofan.operations.masking import Visible
from turbofan.operations.values import readable
from turbofan.operations.written_masks import refuse_in_data
from turbofan.protocol.taskdata import PutXCom, RemoveXCom
from turbofan.protocol.work import STREAM_PREFIX, InstanceKey
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.taskdata import XCOM_ENTRIES, XCOMS, XCom, XComEntry

router = Router(V2 + TASK + "/xcomEntries", max_body_bytes=MAX_DATA_BODY_BYTES)

# The SDK would import and build the class that such a value names, in the task that pulls it.
SERDE_KEYS = frozenset(
    {"__classname__", "__version__", "__data__", "__id__", "__cache__"}
    | {"__type", "__source", "__var"}
)


def _of_dags(name: str, pattern: str) -> Conditions:
    return {"dag_id": DAGS.where(**{name: pattern}).values("dag_id")}


_LISTING = Search(
    {
        **patterns("xcom_key", "key"),
        **patterns("run_id"),
        **patterns("task_id"),
        **ranges("logical_date", "run_after"),
        **{
            f"dag_{name}": Filter(Text, partial(_of_dags, name))
            for name in patterns("display_name")
        },
        "xcom_key": Filter(to="key"),
        "map_index": Filter(Integer),
        "map_index_filter": Filter(Integer, "map_index"),
    },
    sortable(
        "key", "dag_id", "run_id", "task_id", "map_index", "run_after", timestamp="created_at"
    ),
    ("dag_id", "task_id", "run_id", "map_index", "key"),
)


def _plain(value: Any) -> Any:
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            if reserved := SERDE_KEYS.intersection(part):
                raise ValueError(f"the key {min(reserved)!r} is reserved for Airflow's serde")
            pending += part.values()
        elif isinstance(part, list):
            pending += part
        elif isinstance(part, str) and part.lstrip().startswith(("{", "[", '"')):
            with suppress(json.JSONDecodeError, RecursionError):
                pending.append(json.loads(part))
    return value


class XComUpdate(Body):
    value: Annotated[Any, AfterValidator(_plain)]
    map_index: Integer = -1


class NewXCom(XComUpdate):
    key: str = Field(min_length=1, max_length=512)


@router.get("")
def list_xcoms(
    api: Api, dag_id: str, run_id: str, task_id: str, query: Annotated[Query, Depends(_LISTING)]
) -> Document:
    listing = XCOM_ENTRIES.where(
        dag_id=unless_any(dag_id), run_id=unless_any(run_id), task_id=unless_any(task_id)
    )
    with api.read() as connection:
        page = query.page(connection, listing)
    return {"xcom_entries": [_document(api, entry) for entry in page.items], **page.totals}


@router.get("/{key:path}")
def show_xcom(
    api: Api,
    actor: Asker,
    dag_id: str,
    run_id: str,
    task_id: str,
    key: str,
    map_index: Integer = -1,
    deserialize: bool = False,
    stringify: bool = False,
) -> Document:
    xcom = _get(api, InstanceKey(dag_id, run_id, task_id, map_index), key)
    value = Visible(actor, [xcom.run]).value(xcom.value, key)
    value = readable(value, as_airflow=True) if deserialize else value
    return _document(api, xcom) | {
        "value": str(value) if stringify and value is not None else value
    }


@router.post("", status=201)
def create_xcom(
    api: Api, actor: Asker, dag_id: str, run_id: str, task_id: str, body: NewXCom
) -> Document:
    if body.key.startswith(STREAM_PREFIX):
        raise Invalid(f"XCom keys that start with {STREAM_PREFIX!r} are reserved for streams.")
    instance = InstanceKey(dag_id, run_id, task_id, body.map_index)
    refuse_in_data(actor, f"XCom {body.key!r}", body.value)
    actor.send(PutXCom(instance, body.key, body.value, if_exists="fail"))
    return show_xcom(api, actor, dag_id, run_id, task_id, body.key, body.map_index)


@router.patch("/{key:path}")
def update_xcom(
    api: Api, actor: Asker, dag_id: str, run_id: str, task_id: str, key: str, body: XComUpdate
) -> Document:
    instance = InstanceKey(dag_id, run_id, task_id, body.map_index)
    stored = _get(api, instance, key)
    refuse_in_data(actor, f"XCom {key!r}", body.value, stored.value, stored.run)
    actor.send(PutXCom(instance, key, body.value, if_exists="require"))
    return show_xcom(api, actor, dag_id, run_id, task_id, key, body.map_index)


@router.delete("/{key:path}", status=204)
def delete_xcom(
    api: Api,
    actor: Asker,
    dag_id: str,
    run_id: str,
    task_id: str,
    key: str,
    map_index: Integer = -1,
) -> None:
    instance = InstanceKey(dag_id, run_id, task_id, map_index)
    _get(api, instance, key)
    actor.send(RemoveXCom(instance, key))


def _get(api: Backend, instance: InstanceKey, key: str) -> XCom:
    wanted = XCOMS.where(
        dag_id=instance.dag_id,
        run_id=instance.run_id,
        task_id=instance.task_id,
        map_index=instance.map_index,
        key=key,
    )
    with api.read() as connection:
        return wanted.require(
            connection,
            f"Task {instance.task_id!r} has no XCom {key!r} at map index {instance.map_index} "
            f"in run {instance.run_id!r} of DAG {instance.dag_id!r}.",
        )


def _document(api: Backend, entry: XComEntry) -> Document:
    return display_names(api, entry) | {
        "key": entry.key,
        "timestamp": entry.created_at,
        "logical_date": entry.logical_date,
        "map_index": entry.map_index,
        "task_id": entry.task_id,
        "dag_id": entry.dag_id,
        "run_id": entry.run_id,
        "run_after": entry.run_after,
    }
