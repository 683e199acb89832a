"""Deadlines and their alerts. Airflow has these routes under `/ui`, and not in its public API."""

from typing import Annotated
from uuid import NAMESPACE_URL, UUID, uuid5

from fastapi import Depends

from turbofan.api.bodies import Integer, Moment, unless_any
from turbofan.api.context import Api
from turbofan.api.routes.instances import instances_in
from turbofan.api.routing import RUN, Document, Router
from turbofan.api.search import Filter, Query, Search, left_to_route, sortable
from turbofan.store.queries.dags import get_version
from turbofan.store.runs.deadlines import DEADLINES

router = Router("/ui")

_DEADLINES = Search(
    {
        "missed": Filter(bool),
        **{
            f"{name}_{bound}": Filter(Moment, f"{field}_{bound}")
            for name, field in (("deadline_time",) * 2, ("last_updated_at", "updated_at"))
            for bound in ("gte", "gt", "lte", "lt")
        },
    },
    sortable(
        *("id", "deadline_time", "created_at", "missed", "dag_id"),
        last_updated_at="updated_at",
        dag_run_id="run_id",
        alert_name="name",
    ),
    ("deadline_time",),
)
_ALERTS = Search(
    {"version_number": left_to_route(Integer)},
    sortable("id", "created_at", "name"),
    ("created_at",),
)


@router.get(RUN + "/deadlines")
def list_deadlines(
    api: Api, dag_id: str, run_id: str, query: Annotated[Query, Depends(_DEADLINES)]
) -> Document:
    instances_in(api, dag_id, run_id)  # Refuses a DAG or a run that does not exist.
    wanted = DEADLINES.where(dag_id=unless_any(dag_id), run_id=unless_any(run_id), has_time=True)
    with api.read() as connection:
        page = query.page(connection, wanted)
    names = ("id", "deadline_time", "missed", "created_at", "dag_id", "why")
    documents = [
        {name: getattr(deadline, name) for name in names}
        | {"dag_run_id": deadline.run_id, "alert_name": deadline.name}
        | {"alert_id": _alert_id(deadline.version_id, deadline.position)}
        for deadline in page.items
    ]
    return {"deadlines": documents, **page.totals}


@router.get("/dags/{dag_id}/deadlineAlerts")
def list_alerts(api: Api, dag_id: str, query: Annotated[Query, Depends(_ALERTS)]) -> Document:
    with api.read() as connection:
        version = get_version(connection, dag_id, query.given.get("version_number"))
    alerts: list[Document] = [
        {
            "id": _alert_id(version.id, position),
            "name": alert.name,
            "reference_type": alert.reference_type,
            "interval": alert.interval_s,
            "created_at": version.created_at,
        }
        for position, alert in enumerate(api.definition(version.id).spec.deadlines)
    ]
    for order in reversed(query.order):
        alerts.sort(key=lambda alert: str(alert[order.lstrip("-")]), reverse=order[0] == "-")
    return {"deadline_alerts": alerts[query.offset :][: query.limit], "total_entries": len(alerts)}


def _alert_id(version_id: int, position: int) -> UUID:
    return uuid5(NAMESPACE_URL, f"deadline/{version_id}/{position}")
