"""The progress and the failed items of a stream, and running those again."""

from typing import Annotated

from fastapi import Depends
from msgspec.structs import asdict

from turbofan.api.bodies import Body, Integer
from turbofan.api.context import Api, Backend
from turbofan.api.routing import OURS, TASK, Document, Router
from turbofan.api.search import Filter, Query, Search
from turbofan.api.selection import instances_reply
from turbofan.errors import NotFound
from turbofan.protocol.commands import ClearTasks, Selection
from turbofan.store.queries.taskdata import FAILED_ITEMS, PROGRESS

router = Router(OURS + TASK + "/stream")

COUNTS = ("succeeded", "failed", "skipped", "running", "rate")

_FAILED = Search({"map_index": Filter(Integer)})


class Retry(Body):
    map_index: Integer | None = None
    dry_run: bool = False


@router.get("")
def show_progress(
    api: Api, dag_id: str, run_id: str, task_id: str, map_index: Integer | None = None
) -> Document:
    """The sums over the task's instances, of which shards and mapped groups give several."""
    _require_stream(api, dag_id, run_id, task_id)
    progress = PROGRESS.where(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=map_index)
    with api.read() as connection:
        parts = [asdict(part) for part in progress.fetch(connection)]
    totals = [part["total"] for part in parts]
    shown = ("map_index", "total", *COUNTS, "updated_at")
    return {
        "total": sum(totals) if totals and None not in totals else None,
        **{name: sum(part[name] for part in parts) for name in COUNTS},
        "instances": [{name: part[name] for name in shown} for part in parts],
    }


@router.get("/failedItems")
def list_failed_items(
    api: Api, dag_id: str, run_id: str, task_id: str, query: Annotated[Query, Depends(_FAILED)]
) -> Document:
    _require_stream(api, dag_id, run_id, task_id)
    failed = FAILED_ITEMS.where(dag_id=dag_id, run_id=run_id, task_id=task_id)
    with api.read() as connection:
        page = query.page(connection, failed)
    shown = ("map_index", "item", "try_number", "input", "error")
    items = [{name: getattr(item, name) for name in shown} for item in page.items]
    return {"failed_items": items, **page.totals}


@router.post("/retryFailedItems")
def retry_failed_items(api: Api, dag_id: str, run_id: str, task_id: str, body: Retry) -> Document:
    _require_stream(api, dag_id, run_id, task_id)
    selection = Selection(dag_id, (run_id,), ((task_id, body.map_index),), downstream=True)
    touched = api.call(ClearTasks(selection, retry_failed_items=True, dry_run=body.dry_run))
    return instances_reply(api, [task.ref for task in touched])


def _require_stream(api: Backend, dag_id: str, run_id: str, task_id: str) -> None:
    if api.of_run(dag_id, run_id).task(task_id).stream is None:
        raise NotFound(f"Task {task_id!r} of DAG {dag_id!r} is not a stream.")
