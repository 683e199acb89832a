"""The rows of workers, of their pending callbacks, and of pools."""

from typing import Any

import msgspec
from sqlalchemy import Connection, select

from turbofan.core.spec import DagSource
from turbofan.protocol.commands import PoolSettings
from turbofan.protocol.work import WorkerInfo
from turbofan.store.database import upsert
from turbofan.store.tables.cluster import pools, workers
from turbofan.store.tables.runs import callbacks

OwnDags = dict[str, tuple[int, DagSource]]


def all_workers(connection: Connection) -> list[tuple[WorkerInfo, OwnDags]]:
    return [
        (msgspec.convert(row.info, WorkerInfo), msgspec.convert(row.own_dags or {}, OwnDags))
        for row in connection.execute(select(workers))
    ]


def put_worker(connection: Connection, info: WorkerInfo, own_dags: OwnDags) -> None:
    upsert(connection, workers, [{"id": info.id, "info": info, "own_dags": own_dags}])


def delete_worker(connection: Connection, worker_id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker_id))


def all_callbacks(connection: Connection) -> list[tuple[int, Any]]:
    return [(row.run, row.body) for row in connection.execute(select(callbacks))]


def put_callback(connection: Connection, callback_id: str, run_pk: int, body: Any) -> None:
    upsert(connection, callbacks, [{"id": callback_id, "run": run_pk, "body": body}])


def delete_callback(connection: Connection, callback_id: str) -> None:
    connection.execute(callbacks.delete().where(callbacks.c.id == callback_id))


def all_pools(connection: Connection) -> list[PoolSettings]:
    return [PoolSettings(**row) for row in connection.execute(select(pools)).mappings()]


def put_pool(connection: Connection, pool: PoolSettings) -> None:
    upsert(connection, pools, [msgspec.structs.asdict(pool)])


def delete_pool(connection: Connection, name: str) -> None:
    connection.execute(pools.delete().where(pools.c.name == name))
