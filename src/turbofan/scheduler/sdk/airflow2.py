"""What Airflow 2's tasks read from its database. See `bridge.patches.airflow2.queries`."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from turbofan.core.states import TaskState
from turbofan.scheduler.sdk.registry import Caller, Reply, answers
from turbofan.scheduler.sdk.runs import describe
from turbofan.scheduler.transaction import Transaction
from turbofan.store.tasks import history
from turbofan.store.tasks.history import Among, RunSearch, XComSearch


class FindInstances(Struct):
    dag_id: str
    run_id: str
    task_ids: list[str] | None = None
    map_index: int | None = None


@answers(RunSearch, ("FindRuns",))
def find_runs(tx: Transaction, caller: Caller, request: RunSearch) -> Reply:
    return _found([describe(tx, run) for run in history.search_runs(tx.connection, request)])


@answers(FindInstances)
def find_instances(tx: Transaction, caller: Caller, request: FindInstances) -> Reply:
    among = Among(request.dag_id, [request.run_id], None, request.task_ids, request.map_index)
    return _found(
        [
            asdict(each)
            | {"state": None if each.state == TaskState.NONE else each.state}
            | {"duration": each.duration_s}
            for each in history.instances(tx.connection, among)
        ]
    )


@answers(XComSearch, ("FindXComs",), reads_runs=False)
def find_xcoms(tx: Transaction, caller: Caller, request: XComSearch) -> Reply:
    return _found(history.search_xcoms(tx.connection, request))


def _found(found: list[Any]) -> Reply:
    return {"type": "Found", "found": found}
