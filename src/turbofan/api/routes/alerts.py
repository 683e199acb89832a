"""Failed callbacks."""

from typing import Annotated

from fastapi import Depends

from turbofan.api.bodies import Moment, unless_any
from turbofan.api.context import Api
from turbofan.api.documents import line_document
from turbofan.api.routes.instances import instances_in
from turbofan.api.routing import OURS, RUN, Document, Router
from turbofan.api.search import Filter, Query, Search, sortable
from turbofan.operations import callbacks
from turbofan.store.runs.callback_failures import CALLBACK_FAILURES

router = Router(OURS)

_SHOWN = ("dag_id", "run_id", "task_id", "map_index", "try_number", "at", "kind", "name", "error")
_FAILURES = Search(
    {"task_id": Filter(), "kind": Filter(), "after": Filter(Moment, "at_gt")},
    sortable("at"),
    ("at",),
)


@router.get(RUN + "/callbackFailures")
def list_callback_failures(
    api: Api, dag_id: str, run_id: str, query: Annotated[Query, Depends(_FAILURES)]
) -> Document:
    instances_in(api, dag_id, run_id)  # Refuses a DAG or a run that does not exist.
    wanted = CALLBACK_FAILURES.where(dag_id=unless_any(dag_id), run_id=unless_any(run_id))
    with api.read() as connection:
        page = query.page(connection, wanted)
    documents = [
        {name: getattr(shown.failure, name) for name in _SHOWN}
        | {"log": [line_document(line) for line in shown.lines]}
        for shown in callbacks.masked(api, page.items)
    ]
    return {"callback_failures": documents, **page.totals}
