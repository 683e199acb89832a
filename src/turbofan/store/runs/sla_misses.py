"""The SLAs that runs have missed. A miss stays, whatever becomes of its tasks."""

from datetime import datetime

from sqlalchemy import Connection

from turbofan.store.database import upsert
from turbofan.store.tables.runs import sla_misses


def put(connection: Connection, run_pk: int, due: datetime, cause: str) -> None:
    upsert(connection, sla_misses, [{"run": run_pk, "due": due, "cause": cause}])
