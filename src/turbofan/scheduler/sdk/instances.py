"""What a task instance stores about itself, and what it asks about others."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from msgspec import Struct

from turbofan.core.model import UNMAPPED
from turbofan.core.states import TaskState
from turbofan.errors import NotFound
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.sdk.registry import OK, Caller, Reply, answers, missing, owner_of
from turbofan.scheduler.transaction import Transaction
from turbofan.store.tasks import history, taskdata
from turbofan.store.tasks.history import Among, InstanceFacts


class SetRenderedFields(Struct):
    rendered_fields: dict[str, Any]


class SetRenderedMapIndex(Struct):
    rendered_map_index: str


class SkipDownstreamTasks(Struct):
    tasks: list[str | tuple[str, int]]


class RecordChoice(Struct):
    """Turbofan's own request. See `bridge.patches.steering`."""

    followed: list[str] | None = None
    skipped: list[str] | None = None


class GetTaskRescheduleStartDate(Struct):
    pass


class GetTaskStateStore(Struct):
    key: str


class SetTaskStateStore(Struct):
    key: str
    value: Any
    expires_at: datetime | None = None


class DeleteTaskStateStore(Struct):
    key: str


class ClearTaskStateStore(Struct):
    pass


class GetTaskStates(Struct):
    dag_id: str
    map_index: int | None = None
    task_ids: list[str] | None = None
    task_group_id: str | None = None
    logical_dates: list[datetime] | None = None
    run_ids: list[str] | None = None


class GetTICount(GetTaskStates):
    states: list[str] | None = None


class GetPreviousTI(Struct):
    dag_id: str
    task_id: str
    logical_date: datetime | None = None
    map_index: int = -1
    state: TaskState | None = None


class GetTaskBreadcrumbs(Struct):
    dag_id: str
    run_id: str


@answers(SetRenderedFields, reads_runs=False)
def set_rendered_fields(tx: Transaction, caller: Caller, request: SetRenderedFields) -> Reply:
    if caller.instance is not None:
        taskdata.put_rendered_fields(tx.connection, owner_of(caller), request.rendered_fields)
    return None


@answers(SetRenderedMapIndex, reads_runs=False)
def set_rendered_map_index(tx: Transaction, caller: Caller, request: SetRenderedMapIndex) -> Reply:
    if caller.instance is not None:
        tx.engine.record_map_label(caller.instance, request.rendered_map_index)
    return None


@answers(SkipDownstreamTasks, reads_runs=False)
def skip_downstream(tx: Transaction, caller: Caller, request: SkipDownstreamTasks) -> Reply:
    if caller.instance is not None:
        task_ids = [task if isinstance(task, str) else task[0] for task in request.tasks]
        tx.engine.skip_downstream(caller.instance, task_ids)
    return None


@answers(RecordChoice, reads_runs=False)
def record_choice(tx: Transaction, caller: Caller, request: RecordChoice) -> Reply:
    if caller.instance is not None:
        tx.engine.record_skips(caller.instance, followed=request.followed, skipped=request.skipped)
    return None


@answers(GetTaskRescheduleStartDate, reads_runs=False)
def get_first_poke(tx: Transaction, caller: Caller, request: GetTaskRescheduleStartDate) -> Reply:
    first_poke_at = None if caller.instance is None else caller.instance.first_poke_at
    return {"type": "TaskRescheduleStartDate", "start_date": first_poke_at}


@answers(GetTaskStateStore, reads_runs=False)
def get_state(tx: Transaction, caller: Caller, request: GetTaskStateStore) -> Reply:
    entry = taskdata.find_task_state(tx.connection, owner_of(caller), request.key)
    if entry is None:
        return missing("TASK_STORE_NOT_FOUND", key=request.key)
    return {"type": "TaskStateStoreResult", "value": entry.value}


@answers(SetTaskStateStore, reads_runs=False)
def set_state(tx: Transaction, caller: Caller, request: SetTaskStateStore) -> Reply:
    taskdata.put_task_state(
        tx.connection, owner_of(caller), request.key, request.value, tx.now, request.expires_at
    )
    return OK


@answers(DeleteTaskStateStore, reads_runs=False)
def delete_state(tx: Transaction, caller: Caller, request: DeleteTaskStateStore) -> Reply:
    taskdata.delete_task_state(tx.connection, owner_of(caller), request.key)
    return OK


@answers(ClearTaskStateStore, reads_runs=False)
def clear_state(tx: Transaction, caller: Caller, request: ClearTaskStateStore) -> Reply:
    taskdata.clear_task_state(tx.connection, *owner_of(caller))
    return OK


@answers(GetTICount, reads_runs=False)
def count_instances(
    tx: Transaction, caller: Caller, request: GetTICount, *, versions: Versions
) -> Reply:
    own_task = GetTICount(caller.run.dag_id, task_ids=[caller.task_id], run_ids=[caller.run.run_id])
    if request == own_task and caller.instance is not None:
        # A task in a mapped group asks this twice for each argument, and finds its index from the
        # ratio. The store would give two answers while a wide map is still growing.
        node = caller.instance.node
        is_growing = UNMAPPED in node.instances and node.length
        return {"type": "TICount", "count": node.length if is_growing else len(node.instances)}
    task_ids = request.task_ids
    if request.task_group_id:
        members = _group_tasks(tx, versions, caller, request.dag_id, request.task_group_id)
        task_ids = [task_id for task_id in members if not task_ids or task_id in task_ids]
        if not task_ids:
            return {"type": "TICount", "count": 0}
    states = [TaskState.NONE if state == "null" else state for state in request.states or ()]
    count = history.count_instances(tx.connection, _among(request, task_ids), states)
    return {"type": "TICount", "count": count}


@answers(GetTaskStates)
def get_states(
    tx: Transaction, caller: Caller, request: GetTaskStates, *, versions: Versions
) -> Reply:
    task_ids = request.task_ids or []
    if request.task_group_id:
        task_ids = task_ids + _group_tasks(
            tx, versions, caller, request.dag_id, request.task_group_id
        )
    states: dict[str, dict[str, str | None]] = defaultdict(dict)
    if task_ids or not request.task_group_id:
        for found in history.instances(tx.connection, _among(request, task_ids)):
            name = found.task_id if found.map_index < 0 else f"{found.task_id}_{found.map_index}"
            states[found.run_id][name] = _state(found)
    return {"type": "TaskStatesResult", "task_states": dict(states)}


@answers(GetPreviousTI)
def get_previous(tx: Transaction, caller: Caller, request: GetPreviousTI) -> Reply:
    among = Among(request.dag_id, task_ids=[request.task_id], map_index=request.map_index)
    found = history.previous_instance(tx.connection, among, request.logical_date, request.state)
    instance = found and {
        "dag_id": request.dag_id,
        "run_id": found.run_id,
        "logical_date": found.logical_date,
        "start_date": found.start_date,
        "end_date": found.end_date,
        "try_number": found.try_number,
        **_summary(found),
    }
    return {"type": "PreviousTIResult", "task_instance": instance}


@answers(GetTaskBreadcrumbs)
def get_breadcrumbs(tx: Transaction, caller: Caller, request: GetTaskBreadcrumbs) -> Reply:
    among = Among(request.dag_id, run_ids=[request.run_id])
    finished = history.instances(tx.connection, among, finished=True)
    crumbs = [_summary(found) | {"operator": found.operator} for found in finished]
    return {"type": "TaskBreadcrumbsResult", "breadcrumbs": crumbs}


def _among(request: GetTaskStates, task_ids: list[str] | None) -> Among:
    # In these requests a negative index means every index, not the unmapped instance.
    map_index = None if request.map_index is None or request.map_index < 0 else request.map_index
    return Among(request.dag_id, request.run_ids, request.logical_dates, task_ids, map_index)


def _group_tasks(
    tx: Transaction, versions: Versions, caller: Caller, dag_id: str, group_id: str
) -> list[str]:
    version, _ = versions.find(tx, dag_id, caller.run.owner)
    members = version.graph.spec.tasks_of_group(group_id)
    if members is None:
        raise NotFound(f"DAG {dag_id!r} has no task group {group_id!r}.")
    return members


def _state(found: InstanceFacts) -> str | None:
    return None if found.state == TaskState.NONE else found.state


def _summary(found: InstanceFacts) -> dict[str, Any]:
    return {
        "task_id": found.task_id,
        "map_index": found.map_index,
        "state": _state(found),
        "duration": found.duration_s,
    }
