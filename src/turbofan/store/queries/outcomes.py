"""How the runs of each served DAG have last ended. Those of `turbofan run` do not count."""

from datetime import datetime

import sqlalchemy as sa
from msgspec import Struct

from turbofan.store.listing import Field, Listing
from turbofan.store.tables.dags import dags
from turbofan.store.tables.runs import runs


class Outcomes(Struct, frozen=True):
    dag_id: str
    is_paused: bool
    next_run_after: datetime | None
    last_state: str | None
    last_success_at: datetime | None


def _of_latest(column: Field, *states: str) -> Field:
    own = (runs.c.dag_id == dags.c.dag_id) & runs.c.owner.is_(None)
    # As a sum of text, so that SQLite walks the DAG's index and not that of the states.
    query = sa.select(column).where(own, (runs.c.state + "").in_(states))
    return query.order_by(runs.c.run_after.desc()).limit(1).scalar_subquery()


OUTCOMES = Listing(
    Outcomes,
    dags,
    {
        "dag_id": dags.c.dag_id,
        "is_paused": sa.func.coalesce(dags.c.is_paused, True),
        "next_run_after": dags.c.next_run_after,
        "last_state": _of_latest(runs.c.state, "success", "failed"),
        "last_success_at": _of_latest(runs.c.end_date, "success"),
    },
    key=("dag_id",),
    always=(~dags.c.is_stale,),
)
