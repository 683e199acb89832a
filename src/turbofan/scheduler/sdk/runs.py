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
from turbofan.scheduler.runs.depends_on_past import PastRuns
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.runs.timetables import Timetables
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.sdk.registry import OK, Caller, Reply, answers, missing
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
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
def get_dag(tx: Transaction, caller: Caller, request: GetDag) -> Reply:
    dag = history.find_dag(tx.connection, request.dag_id)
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
def get_run(tx: Transaction, caller: Caller, request: GetDagRun) -> Reply:
    return {"type": "DagRunResult", **describe(tx, _run(tx, request))}


@answers(GetDagRunState)
def get_run_state(tx: Transaction, caller: Caller, request: GetDagRunState) -> Reply:
    return {"type": "DagRunStateResult", "state": _run(tx, request).state}


@answers(GetPreviousDagRun)
def get_previous(tx: Transaction, caller: Caller, request: GetPreviousDagRun) -> Reply:
    run = history.previous_run(tx.connection, request.dag_id, request.logical_date, request.state)
    return {"type": "PreviousDagRunResult", "dag_run": run and describe(tx, run)}


@answers(GetPrevSuccessfulDagRun)
def get_previous_success(
    tx: Transaction, caller: Caller, request: GetPrevSuccessfulDagRun, *, past_runs: PastRuns
) -> Reply:
    return past_runs.last_success(tx, caller.run)


@answers(GetDRCount)
def count_runs(tx: Transaction, caller: Caller, request: GetDRCount) -> Reply:
    among = Among(request.dag_id, request.run_ids, request.logical_dates)
    return {"type": "DRCount", "count": history.count_runs(tx.connection, among, request.states)}


@answers(TriggerDagRun)
def trigger(
    tx: Transaction,
    caller: Caller,
    request: TriggerDagRun,
    *,
    loader: RunLoader,
    roster: Roster,
    versions: Versions,
    timetables: Timetables,
) -> Reply:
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
        create.trigger_run(tx, command, caller, versions=versions, timetables=timetables)
    except Conflict:
        if not request.reset_dag_run:
            return missing("DAGRUN_ALREADY_EXISTS")
        clear.reset_run(
            tx,
            request.dag_id,
            request.run_id,
            caller,
            loader=loader,
            roster=roster,
            versions=versions,
        )
    return OK


def _run(tx: Transaction, request: GetDagRun) -> RunFacts:
    run = history.find_run(tx.connection, request.dag_id, request.run_id)
    if run is None:
        raise NotFound(f"DAG {request.dag_id!r} has no run {request.run_id!r}.")
    return run


def describe(tx: Transaction, run: RunFacts) -> dict[str, Any]:
    fields = asdict(run)
    fields["consumed_asset_events"] = consumed_events(tx.connection, fields.pop("id"))
    fields["triggering_user_name"] = fields.pop("triggering_user")
    return fields | {"partition_key": None}
