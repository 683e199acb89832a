"""Clearing runs and task instances, so that they run again."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from turbofan.api.bodies import Body, Integer, NoPartition, Note, ZonedMoment, unsupported
from turbofan.api.context import Api, Asker
from turbofan.api.documents import cleared_reply
from turbofan.api.routes.runs import NamedRun, find_run, show_run
from turbofan.api.routing import RUN, V2, Document, Router
from turbofan.core.reasons import Ref
from turbofan.operations import clearing
from turbofan.operations.actor import Actor
from turbofan.operations.runs import set_notes
from turbofan.operations.selection import runs_around, runs_between
from turbofan.protocol.commands import Selection, Touched

router = Router(V2)


class Clear(Body):
    dry_run: bool = True
    run_on_latest_version: bool | None = None
    note: Note | None = None


class ClearRun(Clear):
    only_failed: bool = False
    only_new: Annotated[bool, unsupported("new tasks cannot be queued alone", False)] = False


class RunToClear(NamedRun):
    state: Annotated[str | None, unsupported("a clear sets no state")] = None
    note: Annotated[str | None, unsupported("a clear has one note for all its runs")] = None


class ClearRuns(ClearRun):
    dag_runs: list[RunToClear] = Field(min_length=1)
    partition_key: NoPartition = None
    partition_date_start: NoPartition = None
    partition_date_end: NoPartition = None


class ClearInstances(Clear):
    dag_run_id: str | None = None
    start_date: ZonedMoment | None = None
    end_date: ZonedMoment | None = None
    task_ids: Annotated[list[str | tuple[str, Integer]], Field(min_length=1)] | None = None
    only_failed: bool = True
    only_running: bool = False
    include_upstream: bool = False
    include_downstream: bool = False
    include_future: bool = False
    include_past: bool = False
    prevent_running_task: bool = False
    reset_dag_runs: Annotated[
        bool, unsupported("a finished run with a cleared task is always queued again", True)
    ] = True

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.only_running:
            if self.only_failed and "only_failed" in self.model_fields_set:
                raise ValueError("only_failed and only_running exclude each other")
            self.only_failed = False
        if self.dag_run_id and (self.start_date or self.end_date):
            raise ValueError("give either dag_run_id or a range of dates")
        if self.start_date and self.end_date and self.start_date > self.end_date:
            raise ValueError("start_date is after end_date")
        return self


@router.post(RUN + "/clear")
def clear_run(api: Api, actor: Asker, dag_id: str, run_id: str, body: ClearRun) -> Document:
    touched = _clear_runs(actor, [Ref(dag_id, run_id)], body)
    return cleared_reply(api, touched, True) if body.dry_run else show_run(actor, dag_id, run_id)


@router.post("/dags/{dag_id}/clearDagRuns")
def clear_runs(api: Api, actor: Asker, dag_id: str, body: ClearRuns) -> Document:
    runs = list(dict.fromkeys(run.ref(dag_id) for run in body.dag_runs))
    touched = _clear_runs(actor, runs, body)
    if body.dry_run:
        return cleared_reply(api, touched, True)
    documents = [show_run(actor, run.dag_id, run.run_id) for run in runs]
    return {"dag_runs": documents, "total_entries": len(runs)}


@router.post("/dags/{dag_id}/clearTaskInstances")
def clear_instances(api: Api, actor: Asker, dag_id: str, body: ClearInstances) -> Document:
    past, future = body.include_past, body.include_future
    if body.dag_run_id is not None:
        run_ids = runs_around(api, dag_id, body.dag_run_id, past, future)
    else:
        start, end = None if past else body.start_date, None if future else body.end_date
        run_ids = runs_between(api, dag_id, start, end)
    tasks = None
    if body.task_ids is not None:
        tasks = tuple((task, None) if isinstance(task, str) else task for task in body.task_ids)
    cleared = clearing.clear(
        actor,
        Selection(dag_id, run_ids, tasks, body.include_upstream, body.include_downstream),
        only_failed=body.only_failed,
        only_running=body.only_running,
        refuse_if_running=body.prevent_running_task,
        latest_version=body.run_on_latest_version,
        dry_run=body.dry_run,
    )
    if body.note is not None and not body.dry_run:
        set_notes(actor, [task.ref for task in cleared if not task.is_new], body.note)
    return cleared_reply(api, cleared, body.dry_run)


def _clear_runs(actor: Actor, runs: list[Ref], body: ClearRun) -> list[Touched]:
    by_dag: dict[str, list[str]] = {}
    for run in runs:
        find_run(actor.backend, run.dag_id, run.run_id)
        by_dag.setdefault(run.dag_id, []).append(run.run_id)
    touched = []
    for dag_id, run_ids in by_dag.items():
        touched += clearing.clear(
            actor,
            Selection(dag_id, tuple(run_ids)),
            only_failed=body.only_failed,
            latest_version=body.run_on_latest_version,
            dry_run=body.dry_run,
        )
    if body.note is not None and not body.dry_run:
        set_notes(actor, runs, body.note)
    return touched
