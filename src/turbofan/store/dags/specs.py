"""Reading DAG specs. Once stored, one changes only in dates that follow the clock."""

from collections.abc import Collection

import msgspec
from sqlalchemy import Connection, select

from turbofan.core.spec import DagSpec, ParamSpec
from turbofan.store.tables.dags import dag_versions

_decode = msgspec.json.Decoder(DagSpec).decode


class _OnlyParams(msgspec.Struct):
    params: dict[str, ParamSpec] = {}


def load_params(connection: Connection, version_ids: Collection[int]) -> list[dict[str, ParamSpec]]:
    """Much quicker than loading these specs whole, for a file that defines many DAGs."""
    query = select(dag_versions.c.spec).where(dag_versions.c.id.in_(version_ids))
    return [msgspec.json.decode(s, type=_OnlyParams).params for s in connection.scalars(query)]


def load_spec(connection: Connection, version_id: int) -> DagSpec:
    query = select(dag_versions.c.spec).where(dag_versions.c.id == version_id)
    return _decode(connection.execute(query).scalar_one())
