"""Pools, workers, and the names of Variables and Connections, without their secrets."""

from msgspec import Struct

from turbofan.protocol.commands import PoolSettings
from turbofan.protocol.work import WorkerInfo
from turbofan.store.listing import Listing, columns
from turbofan.store.tables.cluster import pools, workers
from turbofan.store.tables.secrets import connections, variables


class Named(Struct, frozen=True):
    name: str


class WorkerRecord(Struct, frozen=True):
    id: str
    info: WorkerInfo


WORKERS = Listing(WorkerRecord, workers, columns(workers), key=("id",))

POOLS = Listing(PoolSettings, pools, columns(pools), key=("name",))

VARIABLE_NAMES = Listing(
    Named, variables, {"name": variables.c.key, "description": variables.c.description}, ("name",)
)

CONNECTION_NAMES = Listing(
    Named,
    connections,
    {"name": connections.c.conn_id}
    | columns(connections, ("conn_type", "description", "host", "port")),
    ("name",),
)
