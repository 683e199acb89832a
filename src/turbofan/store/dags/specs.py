"""Reading DAG specs. Once stored, one changes only in dates that follow the clock."""

import msgspec
from sqlalchemy import Connection, select

from turbofan.core.spec import DagSpec
from turbofan.store.tables.dags import dag_versions

_decode = msgspec.json.Decoder(DagSpec).decode


def load_spec(connection: Connection, version_id: int) -> DagSpec:
    query = select(dag_versions.c.spec).where(dag_versions.c.id == version_id)
    return _decode(connection.execute(query).scalar_one())
