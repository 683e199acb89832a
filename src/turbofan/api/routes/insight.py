"""What Airflow's API cannot tell: why things wait, who holds a pool, and where start-up goes."""

from collections.abc import Sequence
from typing import Annotated, Literal

import fastapi
from fastapi import Depends
from msgspec.structs import asdict
from pydantic import Field

from turbofan.api.bodies import Body, Integer
from turbofan.api.context import Api, Asker
from turbofan.api.documents import line_document, state_of
from turbofan.api.routes.instances import find_tries, find_try, instances_in
from turbofan.api.routing import OURS, RUN, TASK, Document, Router
from turbofan.api.search import MAX_LIMIT, MAX_TEXT_CHARS, Filter, Query, Search
from turbofan.core.states import TaskState
from turbofan.errors import Invalid
from turbofan.logs import LogFilter, read_after
from turbofan.operations import pools, rollup
from turbofan.operations.masking import masker_of
from turbofan.protocol.commands import EditPool, GetPools, GetWorkers, PoolUse, Why
from turbofan.startup import total_ms, verdict
from turbofan.store.access.users import Role
from turbofan.store.queries.instances import Try
from turbofan.store.tasks.logs import log_file

router = Router(OURS)

_STARTUPS = Search({"task_id": Filter()})


class Rename(Body):
    name: str = Field(max_length=256)


@router.get("/dags/{dag_id}/why")
def why(
    api: Api,
    dag_id: str,
    run_id: str | None = None,
    task_id: str | None = None,
    map_index: Integer | None = None,
) -> Document:
    if map_index is not None and task_id is None:
        raise Invalid("map_index needs a task_id.")
    waiters = [
        asdict(waiter.ref)
        | {
            "state": None if waiter.state == "none" else waiter.state,
            "count": waiter.count,
            "reason": waiter.reason,
        }
        for waiter in api.ask(Why(dag_id, run_id, task_id, map_index))
    ]
    return {"waiting": waiters, "total_entries": len(waiters)}


@router.get(RUN + "/states/{name}")
def show_rollup(api: Api, dag_id: str, run_id: str, name: str) -> Document:
    """The one state of a task group or a mapped task, with the counts behind it."""
    found = rollup.of_task_or_group(api, dag_id, run_id, name)
    state = None if found.state is TaskState.NONE else found.state
    return {"state": state, "counts": dict(found.parts)}


@router.get("/pools")
def list_pool_use(api: Api) -> Document:
    uses = api.ask(GetPools())
    return {"pools": uses, "total_entries": len(uses)}


@router.get("/pools/{name:path}")
def show_pool_use(api: Api, name: str) -> PoolUse:
    return pools.use_of(api, name)


@router.patch("/pools/{name:path}", role=Role.ADMIN)
def rename_pool(api: Api, actor: Asker, name: str, body: Rename) -> PoolUse:
    pools.edit(actor, EditPool(name, new_name=body.name))
    return show_pool_use(api, body.name)


@router.get("/workers")
def list_workers(api: Api) -> Document:
    workers = api.ask(GetWorkers())
    return {"workers": workers, "total_entries": len(workers)}


@router.get(RUN + "/startup")
def list_startups(
    api: Api, dag_id: str, run_id: str, query: Annotated[Query, Depends(_STARTUPS)]
) -> Document:
    """The latest try of each task instance."""
    started = instances_in(api, dag_id, run_id).where(has_startup=True)
    with api.read() as connection:
        page = query.page(connection, started)
    return _startups(page.items) | page.totals


@router.get(TASK + "/startup")
def show_startups(
    api: Api, dag_id: str, run_id: str, task_id: str, map_index: Integer = -1
) -> Document:
    """Every try of one task instance."""
    return _startups(find_tries(api, dag_id, run_id, task_id, map_index))


@router.get(TASK + "/logs/{try_number}")
def search_log(
    api: Api,
    dag_id: str,
    run_id: str,
    task_id: str,
    try_number: Integer,
    map_index: Integer = -1,
    offset: Annotated[int, fastapi.Query(ge=0, lt=2**50)] = 0,
    limit: Annotated[int, fastapi.Query(ge=1, le=MAX_LIMIT)] = 1000,
    level: Literal["debug", "info", "warning", "error", "critical"] | None = None,
    text: Annotated[str | None, fastapi.Query(max_length=MAX_TEXT_CHARS)] = None,
    item: int | None = None,
) -> Document:
    found = find_try(api, dag_id, run_id, task_id, map_index, try_number)
    path = log_file(api.database, dag_id, run_id, task_id, map_index, try_number)
    piece = read_after(
        path, offset, limit, LogFilter(level, text, item), masker_of(api, [found.run])
    )
    return {
        "content": [line_document(line) for line in piece.lines],
        "next_offset": piece.end,
        "has_more": piece.has_more,
    }


def _startups(tries: Sequence[Try]) -> Document:
    started = [(found, found.startup) for found in tries if found.startup]
    documents = [
        {
            **asdict(found.ref),
            "try_number": found.try_number,
            "state": state_of(found),
            **asdict(startup),
            "total_ms": total_ms(startup),
        }
        for found, startup in started
    ]
    summary = verdict([startup for _, startup in started]) if started else None
    return {"tries": documents, "verdict": summary, "total_entries": len(documents)}
