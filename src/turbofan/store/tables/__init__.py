"""The schema, by subject. Importing this package puts every table in `metadata`."""

from turbofan.store.tables import assets, cluster, dags, runs, secrets, streams, taskdata
from turbofan.store.tables.base import metadata

__all__ = ["assets", "cluster", "dags", "metadata", "runs", "secrets", "streams", "taskdata"]
