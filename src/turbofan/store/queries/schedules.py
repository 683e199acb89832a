"""How far each DAG's schedule has come."""

import msgspec
from sqlalchemy import Connection, select

from turbofan.core.spec import RunSlot
from turbofan.store.tables.dags import dags


def last_slots(connection: Connection) -> dict[str, RunSlot]:
    """Each DAG's last scheduled run."""
    rows = connection.execute(select(dags.c.dag_id, dags.c.last_slot))
    return {dag_id: msgspec.convert(slot, RunSlot) for dag_id, slot in rows if slot}
