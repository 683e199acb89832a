"""Other DAGs and runs, as a task sees and triggers them."""

from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from turbofan.core.states import RunState, RunType
from turbofan.errors import Conflict, NotFound
from turbofan.protocol.commands import TriggerRun
from turbofan.scheduler.runs import clear, create
from turbofan.scheduler.runs.assets import consumed_events
from turbofan.scheduler.sdk.registry import OK, Reply, answers, missing
from turbofan.scheduler.turn import Caller, Turn
from turbofan.store.tasks import history
from turbofan.store.tasks.history import Among, RunFacts


class GetDag(Struct):
    dag_id: str


class GetDagRun(Struct):
    dag_id: str
    run_id: str


class GetDagRunState(GetDagRun):
    pass


class GetPreviousDagRun(Struct):
    dag_id: str
    logical_date: datetime
    state: RunState | None = None


class GetPrevSuccessfulDagRun(Struct):
    pass


class GetDRCount(Struct):
    dag_id: str
    logical_dates: list[datetime] | None = None
    run_ids: list[str] | None = None
    states: list[str] | None = None


class TriggerDagRun(GetDagRun):
    logical_date: datetime | None = None
    run_after: datetime | None = None
    conf: dict[str, Any] | None = None
    reset_dag_run: bool | None = False
    note: str | None = None


@answers(GetDag)
def get_dag(turn: Turn, caller: Caller, request: GetDag) -> Reply:
    dag = history.find_dag(turn.connection, request.dag_id)
    if dag is None:
        raise NotFound(f"DAG {request.dag_id!r} does not exist.")
    source = dag.source or {}
    return {
        "type": "DagResult",
        "dag_id": request.dag_id,
        # `turbofan run` executes the runs that it triggers whether their DAG is paused or not.
        "is_paused": bool(dag.is_paused) and caller.run.owner is None,
        "bundle_name": source.get("bundle_name"),
        "bundle_version": source.get("bundle_version"),
        "relative_fileloc": source.get("file"),
        "owners": dag.owners,
        "tags": dag.tags,
        "next_dagrun": dag.next_logical_date,
    }


@answers(GetDagRun)
def get_run(turn: Turn, caller: Caller, request: GetDagRun) -> Reply:
    return {"type": "DagRunResult", **_describe(turn, _run(turn, request))}


@answers(GetDagRunState)
def get_run_state(turn: Turn, caller: Caller, request: GetDagRunState) -> Reply:
    return {"type": "DagRunStateResult", "state": _run(turn, request).state}


@answers(GetPreviousDagRun)
def get_previous(turn: Turn, caller: Caller, request: GetPreviousDagRun) -> Reply:
    turn.flush()
    run = history.previous_run(turn.connection, request.dag_id, request.logical_date, request.state)
    return {"type": "PreviousDagRunResult", "dag_run": run and _describe(turn, run)}


@answers(GetPrevSuccessfulDagRun)
def get_previous_success(turn: Turn, caller: Caller, request: GetPrevSuccessfulDagRun) -> Reply:
    turn.flush()
    date = caller.run.slot.logical_date
    run = date and history.previous_run(turn.connection, caller.run.dag_id, date, RunState.SUCCESS)
    fields = ("data_interval_start", "data_interval_end", "start_date", "end_date")
    return {"type": "PrevSuccessfulDagRunResult"} | {f: run and getattr(run, f) for f in fields}


@answers(GetDRCount)
def count_runs(turn: Turn, caller: Caller, request: GetDRCount) -> Reply:
    turn.flush()
    among = Among(request.dag_id, request.run_ids, request.logical_dates)
    return {"type": "DRCount", "count": history.count_runs(turn.connection, among, request.states)}


@answers(TriggerDagRun)
def trigger(turn: Turn, caller: Caller, request: TriggerDagRun) -> Reply:
    command = TriggerRun(
        dag_id=request.dag_id,
        run_id=request.run_id,
        logical_date=request.logical_date,
        run_after=request.run_after,
        conf=request.conf or {},
        note=request.note,
        user=caller.run.user,
        run_type=RunType.OPERATOR_TRIGGERED,
        triggered_by="operator",
    )
    try:
        create.trigger_run(turn, command, parent=caller)
    except Conflict:
        if not request.reset_dag_run:
            return missing("DAGRUN_ALREADY_EXISTS")
        clear.reset_run(turn, request.dag_id, request.run_id, parent=caller)
    return OK


def _run(turn: Turn, request: GetDagRun) -> RunFacts:
    turn.flush()
    run = history.find_run(turn.connection, request.dag_id, request.run_id)
    if run is None:
        raise NotFound(f"DAG {request.dag_id!r} has no run {request.run_id!r}.")
    return run


def _describe(turn: Turn, run: RunFacts) -> dict[str, Any]:
    fields = asdict(run)
    fields["consumed_asset_events"] = consumed_events(turn.connection, fields.pop("id"))
    fields["triggering_user_name"] = fields.pop("triggering_user")
    return fields | {"partition_key": None}
