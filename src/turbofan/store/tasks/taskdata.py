"""XComs, task state and rendered fields. Every task runs these, so statements are built once."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    Text,
    and_,
    bindparam,
    func,
    select,
    type_coerce,
)

from turbofan.errors import NotFound
from turbofan.protocol.values import MAX_VALUE_BYTES, encode
from turbofan.protocol.work import STREAM_PREFIX, InstanceKey
from turbofan.store import batch
from turbofan.store.database import upsert
from turbofan.store.prepared import Prepared
from turbofan.store.tables.runs import runs, task_instances
from turbofan.store.tables.streams import stream_progress
from turbofan.store.tables.taskdata import rendered_fields, task_state, xcoms
from turbofan.store.tasks import xcom_parts


class Owner(NamedTuple):
    """The task instance that a value belongs to."""

    run: int
    task_id: str
    map_index: int


class StateEntry(Struct, frozen=True):
    key: str
    value: Any
    updated_at: datetime
    expires_at: datetime | None


def _of_task(table: Table) -> ColumnElement[bool]:
    return and_(table.c.run == bindparam("run"), table.c.task_id == bindparam("task_id"))


def _of_owner(table: Table) -> ColumnElement[bool]:
    return and_(_of_task(table), table.c.map_index == bindparam("map_index"))


def _at_key(table: Table) -> ColumnElement[bool]:
    return and_(_of_owner(table), table.c.key == bindparam("key"))


def _params(owner: Owner, key: str) -> dict[str, Any]:
    return {"run": owner.run, "task_id": owner.task_id, "map_index": owner.map_index, "key": key}


def get_owner(connection: Connection, key: InstanceKey, any_index: bool = False) -> Owner:
    query = (
        select(task_instances.c.run)
        .join(runs)
        .where(runs.c.dag_id == key.dag_id, runs.c.run_id == key.run_id)
        .where(task_instances.c.task_id == key.task_id)
    )
    if not any_index:
        query = query.where(task_instances.c.map_index == key.map_index)
    run = connection.scalar(query.limit(1))
    if run is None:
        index = "" if any_index else f" at map index {key.map_index}"
        raise NotFound(
            f"DAG {key.dag_id!r} has no run {key.run_id!r} with a task {key.task_id!r}{index}."
        )
    return Owner(run, key.task_id, key.map_index)


_XCOM = select(xcoms.c.value).where(_at_key(xcoms))
_XCOM_VALUE = Prepared(_XCOM)
_XCOM_KEYS = select(xcoms.c.key).where(_of_owner(xcoms))
_DELETE_XCOM = xcoms.delete().where(_at_key(xcoms))
_SEQUENCE = (_of_task(xcoms), xcoms.c.key == bindparam("key"))
_INDEXES = select(xcoms.c.map_index).where(*_SEQUENCE).order_by(xcoms.c.map_index)
_RANGE = (
    select(xcoms.c.map_index, type_coerce(xcoms.c.value, Text))
    .where(*_SEQUENCE, xcoms.c.map_index.between(bindparam("first"), bindparam("last")))
    .order_by(xcoms.c.map_index)
)


def get_xcom(connection: Connection, owner: Owner, key: str, in_parts: bool = False) -> Any:
    """The value, or `None` if there is none. `protocol/values.py` explains `in_parts`."""
    params = _params(owner, key)
    value = _XCOM_VALUE.scalar(connection, params)
    return xcom_parts.read(connection, params, in_parts) if value is None else value


def xcom_text(connection: Connection, owner: Owner, key: str) -> str | None:
    """The value as JSON."""
    query = select(type_coerce(xcom_parts.WHOLE_VALUE, Text)).where(_at_key(xcoms))
    return connection.scalar(query, _params(owner, key))


def has_xcom(connection: Connection, owner: Owner, key: str) -> bool:
    return connection.execute(_XCOM, _params(owner, key)).first() is not None


def put_xcom(
    connection: Connection,
    owner: Owner,
    key: str,
    value: msgspec.Raw,
    now: datetime,
    dag_result: bool = False,
) -> None:
    row = _params(owner, key) | {"value": value, "dag_result": dag_result, "created_at": now}
    batch.upsert(connection, xcoms, [row])


def delete_xcom(connection: Connection, owner: Owner, key: str) -> bool:
    xcom_parts.delete(connection, _params(owner, key))
    return connection.execute(_DELETE_XCOM, _params(owner, key)).rowcount > 0


def xcom_indexes(connection: Connection, run: int, task_id: str, key: str) -> Sequence[int]:
    """The map indexes that have this XCom, in order."""
    params = {"run": run, "task_id": task_id, "key": key}
    return connection.execute(_INDEXES, params).scalars().all()


def xcoms_at(
    connection: Connection,
    run: int,
    task_id: str,
    key: str,
    indexes: Sequence[int],
    enough_bytes: float = math.inf,
    in_parts: bool = False,
) -> list[Any]:
    """The values at some of `xcom_indexes`, lowest index first, until there are enough bytes."""
    if not indexes:
        return []
    wanted = set(indexes)
    params = {"run": run, "task_id": task_id, "key": key, "first": min(wanted), "last": max(wanted)}
    values, size = [], 0
    with connection.execute(_RANGE, params) as rows:
        for index, text in (row for row in rows if row[0] in wanted):
            if text is None:
                place = _params(Owner(run, task_id, index), key)
                values.append(xcom_parts.read(connection, place, in_parts))
            else:
                values.append(msgspec.json.decode(text))
            size += MAX_VALUE_BYTES if text is None else len(text)
            if size >= enough_bytes:
                break
    return values


_DATE = func.coalesce(runs.c.logical_date, runs.c.run_after)


def _not_after(run: int) -> ColumnElement[bool]:
    this = runs.alias("this")
    date = select(func.coalesce(this.c.logical_date, this.c.run_after)).where(this.c.id == run)
    return date.scalar_subquery() >= _DATE


def latest_run_with_xcom(
    connection: Connection, dag_id: str, task_id: str, key: str, map_index: int | None, up_to: int
) -> int | None:
    """Of those that are no later than the run `up_to`, which may be of another DAG."""
    query = (
        select(runs.c.id)
        .join(xcoms, runs.c.id == xcoms.c.run)
        .where(runs.c.dag_id == dag_id, xcoms.c.task_id == task_id, xcoms.c.key == key)
        .where(_not_after(up_to))
        .order_by(_DATE.desc(), xcoms.c.created_at.desc())
    )
    if map_index is not None:
        query = query.where(xcoms.c.map_index == map_index)
    run: int | None = connection.scalar(query.limit(1))
    return run


def xcoms_up_to(connection: Connection, dag_id: str, run: int, task_id: str, key: str) -> list[Any]:
    """The values from this run and all earlier ones, by map index and then by date."""
    query = (
        select(xcom_parts.WHOLE_VALUE)
        .select_from(xcoms)
        .join(runs, runs.c.id == xcoms.c.run)
        .where(runs.c.dag_id == dag_id, xcoms.c.task_id == task_id, xcoms.c.key == key)
        .where(_not_after(run))
    )
    return list(connection.scalars(query.order_by(xcoms.c.map_index, _DATE)))


def has_map_indexes(connection: Connection, run: int, task_id: str) -> bool:
    query = select(task_instances.c.run).where(_of_task(task_instances))
    query = query.where(task_instances.c.map_index >= 0).limit(1)
    return connection.scalar(query, {"run": run, "task_id": task_id}) is not None


def has_stream_progress(connection: Connection, run: int, task_id: str) -> bool:
    query = select(stream_progress.c.run).where(_of_task(stream_progress)).limit(1)
    return connection.scalar(query, {"run": run, "task_id": task_id}) is not None


_STATE = select(*task_state.c["key", "value", "updated_at", "expires_at"])
_STATE_AT_KEY = _STATE.where(_at_key(task_state))
_STATE_KEYS = select(task_state.c.key).where(_of_owner(task_state))
_DELETE_STATE = task_state.delete().where(_at_key(task_state))
_CLEAR_STATE = task_state.delete().where(_of_owner(task_state))


def xcom_keys_to_clear(
    connection: Connection, run_pk: int, task_id: str, map_index: int
) -> list[str]:
    """The XComs that a new try deletes. A stream's results stay while it has checkpoints."""
    params = {"run": run_pk, "task_id": task_id, "map_index": map_index}
    keys = list(connection.execute(_XCOM_KEYS, params).scalars())
    users = [key for key in keys if not key.startswith(STREAM_PREFIX)]
    if len(users) < len(keys):
        state_keys = connection.execute(_STATE_KEYS, params).scalars().all()
        if any(key.startswith(STREAM_PREFIX) for key in state_keys):
            return users
    return keys


def find_task_state(connection: Connection, owner: Owner, key: str) -> StateEntry | None:
    row = connection.execute(_STATE_AT_KEY, _params(owner, key)).first()
    return None if row is None else StateEntry(*row)


def page_task_state(
    connection: Connection, owner: Owner, limit: int, offset: int
) -> tuple[list[StateEntry], int]:
    query = _STATE.where(_of_owner(task_state)).order_by(task_state.c.key)
    rows = connection.execute(query.limit(limit).offset(offset), owner._asdict())
    entries = [StateEntry(*row) for row in rows]
    return entries, len(connection.execute(_STATE_KEYS, owner._asdict()).all())


def put_task_state(
    connection: Connection,
    owner: Owner,
    key: str,
    value: Any,
    now: datetime,
    expires_at: datetime | None,
) -> None:
    row = {"value": encode("task state", key, value), "updated_at": now, "expires_at": expires_at}
    upsert(connection, task_state, [_params(owner, key) | row])


def delete_task_state(connection: Connection, owner: Owner, key: str) -> None:
    connection.execute(_DELETE_STATE, _params(owner, key))


def clear_task_state(connection: Connection, run_pk: int, task_id: str, map_index: int) -> None:
    connection.execute(_CLEAR_STATE, {"run": run_pk, "task_id": task_id, "map_index": map_index})


def clear_state_of_map(connection: Connection, key: InstanceKey) -> None:
    owner = get_owner(connection, key, any_index=True)
    connection.execute(task_state.delete().where(_of_task(task_state)), owner._asdict())


def delete_expired_task_state(connection: Connection, now: datetime) -> int:
    return connection.execute(task_state.delete().where(task_state.c.expires_at < now)).rowcount


def put_rendered_fields(connection: Connection, owner: Owner, fields: dict[str, Any]) -> None:
    batch.upsert(connection, rendered_fields, [owner._asdict() | {"fields": fields}])


def rendered_of_task(
    connection: Connection, run_pk: int, task_id: str, map_index: int | None
) -> list[dict[str, Any]]:
    """The rendered fields of one instance or, with `None`, of all that have run."""
    where = _of_task if map_index is None else _of_owner
    query = select(rendered_fields.c.fields).where(where(rendered_fields))
    params = {"run": run_pk, "task_id": task_id, "map_index": map_index}
    return list(connection.scalars(query, params))
