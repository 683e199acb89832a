"""The rows of the workers that the scheduler knows."""

import msgspec
from sqlalchemy import Connection, select

from turbofan.core.spec import DagSource
from turbofan.protocol.work import WorkerInfo
from turbofan.store.database import upsert
from turbofan.store.tables.cluster import workers

OwnDags = dict[str, tuple[int, DagSource]]


def read_all(connection: Connection) -> list[tuple[WorkerInfo, OwnDags]]:
    return [
        (msgspec.convert(row.info, WorkerInfo), msgspec.convert(row.own_dags or {}, OwnDags))
        for row in connection.execute(select(workers))
    ]


def put(connection: Connection, info: WorkerInfo, own_dags: OwnDags) -> None:
    upsert(connection, workers, [{"id": info.id, "info": info, "own_dags": own_dags}])


def delete(connection: Connection, worker_id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker_id))
