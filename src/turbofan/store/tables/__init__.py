"""The schema, by subject. Importing this package puts every table in `metadata`."""

from turbofan.store.tables import (
    access,
    assets,
    cluster,
    dags,
    identity,
    logs,
    runs,
    secrets,
    streams,
    taskdata,
)
from turbofan.store.tables.base import metadata

__all__ = [
    "access",
    "assets",
    "cluster",
    "dags",
    "identity",
    "logs",
    "metadata",
    "runs",
    "secrets",
    "streams",
    "taskdata",
]
