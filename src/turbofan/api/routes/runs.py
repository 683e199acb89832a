"""Runs: listing, triggering, marking, deleting and waiting for them."""

import asyncio
from collections.abc import AsyncIterator
from itertools import count, groupby
from typing import Annotated, Any, Literal, Self

import fastapi
import msgspec
from fastapi import Depends, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import model_validator

from turbofan.api.bodies import (
    ANY,
    Body,
    Integer,
    Moment,
    NoPartition,
    Note,
    UpdateMask,
    ZonedMoment,
    unless_any,
)
from turbofan.api.bulk import Bulk, BulkBody
from turbofan.api.context import Api, Asker
from turbofan.api.documents import run_documents
from turbofan.api.routing import RUN, V2, Document, Router
from turbofan.api.search import (
    Filter,
    Query,
    Search,
    Text,
    open_ranges,
    patterns,
    ranges,
    sortable,
)
from turbofan.core.reasons import Ref
from turbofan.core.states import RUN_FINISHED, RunState, RunType
from turbofan.errors import Forbidden, Invalid
from turbofan.operations import runs
from turbofan.operations.actor import Actor
from turbofan.operations.backend import Backend
from turbofan.operations.masking import Visible
from turbofan.protocol.commands import TriggerRun
from turbofan.store.access.users import Role
from turbofan.store.listing import Listing
from turbofan.store.queries.dags import get_dag
from turbofan.store.queries.runs import RUNS, RunRecord, get_run
from turbofan.store.queries.taskdata import XCOMS

router = Router(V2)

MIN_INTERVAL_S = 0.05
RUNS_A_SEARCH = 500

_ORDER = sortable(
    "id",
    "state",
    "dag_id",
    "run_id",
    "logical_date",
    "run_after",
    "start_date",
    "end_date",
    "updated_at",
    "duration",
    "conf",
    dag_run_id="run_id",
)
_SHARED = {
    **ranges("run_after", "logical_date"),
    **ranges("duration", of=float),
    "conf_contains": Filter(),
}
_LISTING = Search(
    {
        **_SHARED,
        **ranges("updated_at"),
        **open_ranges("start_date", "end_date"),
        **patterns("run_id"),
        **patterns("dag_id"),
        **patterns("triggering_user_name", "triggering_user"),
        "run_type": Filter(list[RunType]),
        "state": Filter(list[RunState]),
        "dag_version": Filter(list[Integer], "version_number"),
        "bundle_version": Filter(),
        "consuming_asset_pattern": Filter(to="consumed_asset"),
    },
    _ORDER,
    has_cursor=True,
)
_BATCH = Search(
    {
        **_SHARED,
        **ranges("start_date", "end_date"),
        "dag_ids": Filter(list[Text], "dag_id"),
        "states": Filter(list[RunState | None], "state"),
    },
    _ORDER,
)


class Trigger(Body):
    logical_date: ZonedMoment | None
    dag_run_id: str | None = None
    data_interval_start: ZonedMoment | None = None
    data_interval_end: ZonedMoment | None = None
    run_after: Moment | None = None
    conf: dict[str, Any] | None = None
    note: Note | None = None
    partition_key: NoPartition = None

    @model_validator(mode="after")
    def _has_whole_interval(self) -> Self:
        if (self.data_interval_start is None) != (self.data_interval_end is None):
            raise ValueError("give both data_interval_start and data_interval_end, or neither")
        return self

    def command(self, dag_id: str) -> TriggerRun:
        start, end = self.data_interval_start, self.data_interval_end
        return TriggerRun(
            dag_id,
            run_id=self.dag_run_id,
            logical_date=self.logical_date,
            data_interval=(start, end) if start and end else None,
            run_after=self.run_after,
            conf=self.conf or {},
            note=self.note,
        )


class RunPatch(Body):
    state: Literal["queued", "success", "failed"] | None = None
    note: Note | None = None


class NamedRun(Body):
    dag_run_id: str
    dag_id: str | None = None

    def ref(self, path_dag_id: str) -> Ref:
        dag_id = self.dag_id or path_dag_id
        if dag_id == ANY or path_dag_id not in (ANY, dag_id):
            raise Invalid(
                f"Run {self.dag_run_id!r} needs one dag_id, in the path or, when that is "
                f"{ANY!r}, beside its dag_run_id."
            )
        return Ref(dag_id, self.dag_run_id)


class NamedRunPatch(NamedRun, RunPatch):
    pass


@router.get("/dags/{dag_id}/dagRuns")
def list_runs(actor: Asker, dag_id: str, query: Annotated[Query, Depends(_LISTING)]) -> Document:
    listing = _by_visible_conf(actor, query, RUNS.where(dag_id=unless_any(dag_id)))
    with actor.backend.read() as connection:
        if dag_id != ANY:
            get_dag(connection, dag_id)
        page = query.page(connection, listing)
    return {"dag_runs": run_documents(actor, page.items), **page.totals}


def _by_visible_conf(actor: Actor, query: Query, listing: Listing[RunRecord]) -> Listing[RunRecord]:
    """A search or an order by the stored conf would give its secrets away, letter by letter."""
    if Visible(actor).is_unmasked:
        return listing
    if any(name.lstrip("-") == "conf" for name in query.order):
        raise Forbidden("Only an admin may order runs by conf, since it can hold secrets.")
    if not (wanted := query.given.get("conf_contains")):
        return listing
    hidden: list[int] = []
    for offset in count(0, RUNS_A_SEARCH):
        with actor.backend.read() as connection:
            found = query.narrow(listing).fetch(connection, RUNS_A_SEARCH, offset)
        visible = Visible(actor, (run.id for run in found))
        shown = {run.id: msgspec.json.encode(visible.conf_of(run)).decode() for run in found}
        hidden += (id for id, conf in shown.items() if wanted.lower() not in conf.lower())
        if len(found) < RUNS_A_SEARCH:
            break
    return listing.where(other_than=hidden)


@router.post("/dags/{dag_id}/dagRuns/list", role=Role.VIEWER)
def list_runs_in_batch(actor: Asker, dag_id: Literal["~"], body: dict[str, Any]) -> Document:
    return list_runs(actor, dag_id, _BATCH.from_body(actor.backend, body))


@router.post("/dags/{dag_id}/dagRuns")
def trigger_run(actor: Asker, dag_id: str, body: Trigger) -> Document:
    return show_run(actor, dag_id, runs.trigger(actor, body.command(dag_id)))


@router.get(RUN)
def show_run(actor: Asker, dag_id: str, run_id: str) -> Document:
    return run_documents(actor, [find_run(actor.backend, dag_id, run_id)])[0]


@router.patch(RUN)
def patch_run(
    actor: Asker, dag_id: str, run_id: str, body: RunPatch, update_mask: UpdateMask = None
) -> Document:
    changes = body.changes(update_mask)
    if changes.get("state"):
        runs.mark(actor, Ref(dag_id, run_id), changes["state"])
    if "note" in changes:
        runs.set_notes(actor, [Ref(dag_id, run_id)], body.note)
    return show_run(actor, dag_id, run_id)


@router.delete(RUN, status=204)
def delete_run(actor: Asker, dag_id: str, run_id: str) -> None:
    find_run(actor.backend, dag_id, run_id)
    runs.delete(actor, dag_id, [run_id])


@router.patch("/dags/{dag_id}/dagRuns")
def bulk_runs(actor: Asker, dag_id: str, body: BulkBody[NamedRunPatch]) -> Document:
    return _Runs(actor, dag_id).apply(body)


@router.get(RUN + "/wait")
def wait_for_run(
    api: Api,
    actor: Asker,
    dag_id: str,
    run_id: str,
    interval: Annotated[float, fastapi.Query(gt=0, le=3600)],
    result: Annotated[list[str] | None, fastapi.Query()] = None,
) -> Response:
    first = find_run(api, dag_id, run_id)

    async def states() -> AsyncIterator[bytes]:
        run = first
        while run.state not in RUN_FINISHED:
            yield msgspec.json.encode({"state": run.state}) + b"\n"
            await asyncio.sleep(max(interval, MIN_INTERVAL_S))
            run = await run_in_threadpool(find_run, api, dag_id, run_id)
        results = await run_in_threadpool(_results, actor, run, result)
        last = {"state": run.state} | ({"results": results} if results else {})
        yield msgspec.json.encode(last) + b"\n"

    return StreamingResponse(states(), media_type="application/x-ndjson")


def find_run(api: Backend, dag_id: str, run_id: str) -> RunRecord:
    with api.read() as connection:
        return get_run(connection, dag_id, run_id)


def _results(actor: Actor, run: RunRecord, task_ids: list[str] | None) -> Document:
    """The return values of these tasks or else of those that are the DAG's result."""
    wanted = XCOMS.where(
        run=run.id, key="return_value", task_id=task_ids, dag_result=None if task_ids else True
    )
    with actor.backend.read() as connection:
        xcoms = wanted.fetch(connection)
    visible, results = Visible(actor, [run.id]), {}
    for task_id, group in groupby(xcoms, lambda xcom: xcom.task_id):
        values = {xcom.map_index: visible.value(xcom.value) for xcom in group}
        results[task_id] = values.get(-1, list(values.values()))
    return results


class _Runs(Bulk[NamedRunPatch]):
    noun = "run"

    def __init__(self, actor: Actor, dag_id: str) -> None:
        super().__init__(actor)
        self._dag_id = dag_id

    def name(self, entity: NamedRunPatch | str) -> str:
        ref = self._ref(entity)
        return f"{ref.dag_id}.{ref.run_id}"

    def exists(self, entity: NamedRunPatch | str) -> bool:
        ref = self._ref(entity)
        with self.api.read() as connection:
            return bool(RUNS.where(dag_id=ref.dag_id, run_id=ref.run_id).count(connection))

    def update(self, entity: NamedRunPatch, mask: list[str] | None) -> object:
        ref = self._ref(entity)
        return patch_run(self.actor, ref.dag_id, ref.run_id, entity, mask)

    def delete(self, entity: NamedRunPatch | str) -> None:
        ref = self._ref(entity)
        delete_run(self.actor, ref.dag_id, ref.run_id)

    def _ref(self, entity: NamedRunPatch | str) -> Ref:
        named = NamedRun.model_construct(dag_run_id=entity) if isinstance(entity, str) else entity
        return named.ref(self._dag_id)
