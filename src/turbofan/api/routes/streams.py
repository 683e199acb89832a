"""The progress and the failed items of a stream, and running those again."""

from typing import Annotated

from fastapi import Depends
from msgspec.structs import asdict

from turbofan.api.bodies import Body, Integer
from turbofan.api.context import Api, Asker
from turbofan.api.documents import cleared_reply
from turbofan.api.routing import OURS, TASK, Document, Router
from turbofan.api.search import Filter, Query, Search
from turbofan.core.reasons import Ref
from turbofan.operations import clearing, streams
from turbofan.operations.masking import masker_of
from turbofan.store.queries.taskdata import FAILED_ITEMS

router = Router(OURS + TASK + "/stream")

COUNTS = ("total", "succeeded", "failed", "skipped", "running", "rate")

_PACE = ("stalled_since", "slowed_to", "paused_until")
_FAILED = Search({"map_index": Filter(Integer)})


class Retry(Body):
    map_index: Integer | None = None
    dry_run: bool = False


@router.get("")
def show_progress(
    api: Api, dag_id: str, run_id: str, task_id: str, map_index: Integer | None = None
) -> Document:
    """The sums over the task's instances, of which shards and mapped groups give several."""
    progress = streams.progress(api, dag_id, run_id, task_id, map_index)
    shown = ("map_index", *COUNTS, "updated_at")
    return {
        **{name: getattr(progress, name) for name in (*COUNTS, *_PACE)},
        "stalled": progress.stalled_since is not None,
        "steps": [asdict(step) for step in progress.steps],
        "instances": [{name: getattr(part, name) for name in shown} for part in progress.instances],
    }


@router.get("/failedItems")
def list_failed_items(
    api: Api, dag_id: str, run_id: str, task_id: str, query: Annotated[Query, Depends(_FAILED)]
) -> Document:
    streams.require_stream(api, dag_id, run_id, task_id)
    failed = FAILED_ITEMS.where(dag_id=dag_id, run_id=run_id, task_id=task_id)
    with api.read() as connection:
        page = query.page(connection, failed)
    shown = ("map_index", "item", "try_number", "input", "error")
    items = [
        {name: getattr(item, name) for name in shown} | {"step": item.step or None}
        for item in page.items
    ]
    masker = masker_of(api, (item.run for item in page.items))
    return {"failed_items": masker.value(items), **page.totals}


@router.post("/retryFailedItems")
def retry_failed_items(
    api: Api, actor: Asker, dag_id: str, run_id: str, task_id: str, body: Retry
) -> Document:
    streams.require_stream(api, dag_id, run_id, task_id)
    stream = Ref(dag_id, run_id, task_id, -1 if body.map_index is None else body.map_index)
    touched = clearing.retry_failed_items(actor, stream, body.dry_run)
    return cleared_reply(api, touched, body.dry_run)
