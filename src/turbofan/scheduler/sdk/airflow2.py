"""What Airflow 2's tasks read from its database. See `bridge.patches.airflow2.queries`."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from turbofan.core.states import TaskState
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.sdk.registry import Caller, Reply, answers
from turbofan.scheduler.sdk.runs import describe
from turbofan.scheduler.transaction import Transaction
from turbofan.store.runs import state_reads
from turbofan.store.tasks import history
from turbofan.store.tasks.history import Among, InstanceFacts, RunSearch, XComSearch


class FindDag(Struct):
    dag_id: str


class FindRunColumns(FindDag):
    run_id: str


class FindInstances(FindRunColumns):
    task_ids: list[str] | None = None
    map_index: int | None = None


@answers(RunSearch, ("FindRuns",))
def find_runs(tx: Transaction, caller: Caller, request: RunSearch) -> Reply:
    return _found([describe(tx, run) for run in history.search_runs(tx.connection, request)])


@answers(FindDag)
def find_dag(tx: Transaction, caller: Caller, request: FindDag) -> Reply:
    dag = history.find_dag(tx.connection, request.dag_id)
    return _found(
        [{"is_paused": bool(dag.is_paused), "is_active": not dag.is_stale}] if dag else []
    )


@answers(FindRunColumns)
def find_run_columns(tx: Transaction, caller: Caller, request: FindRunColumns) -> Reply:
    """Those that the SDK's `DagRun` lacks."""
    run = state_reads.run_by_id(tx.connection, request.dag_id, request.run_id)
    names = ("id", "queued_at", "updated_at")
    return _found([{name: getattr(run, name) for name in names}] if run else [])


@answers(FindInstances)
def find_instances(
    tx: Transaction, caller: Caller, request: FindInstances, *, versions: Versions
) -> Reply:
    run = state_reads.run_by_id(tx.connection, request.dag_id, request.run_id)
    tasks = versions.graph(tx, run.version_id).tasks if run and run.version_id else {}

    def columns(found: InstanceFacts) -> dict[str, Any]:
        details = tasks[found.task_id].spec.details if found.task_id in tasks else {}
        row = asdict(found)
        process = row.pop("process") or {}
        renamed = {"priority_weight": row.pop("priority"), "queued_dttm": row.pop("queued_at")}
        return {
            **row,
            **renamed,
            "state": None if found.state == TaskState.NONE else found.state,
            "duration": found.duration_s,
            "hostname": process.get("hostname", ""),
            "pid": process.get("pid"),
            "operator": details.get("class_ref", {}).get("class_name", found.operator),
            "operator_name": found.operator,
            "task_display_name": details.get("task_display_name", found.task_id),
        }

    among = Among(request.dag_id, [request.run_id], None, request.task_ids, request.map_index)
    return _found([columns(each) for each in history.instances(tx.connection, among)])


@answers(XComSearch, ("FindXComs",), reads_runs=False)
def find_xcoms(tx: Transaction, caller: Caller, request: XComSearch) -> Reply:
    return _found(history.search_xcoms(tx.connection, request))


def _found(found: list[Any]) -> Reply:
    return {"type": "Found", "found": found}
