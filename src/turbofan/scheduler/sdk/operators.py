"""Turbofan's own requests, for operators of the standard provider that the bridge has patched."""

from msgspec import Struct

from turbofan.errors import NotFound
from turbofan.scheduler.runs.loading import RunLoader
from turbofan.scheduler.runs.timetables import Timetables
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.sdk import runs
from turbofan.scheduler.sdk.registry import OK, Caller, Reply, answers, owner_of
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.store.tasks import history, taskdata


class TriggerDagRunOnce(runs.TriggerDagRun, kw_only=True):
    """See `bridge.patches.triggering`. The reply has the run's id, or none if it was taken."""

    identity: str | None
    """The same whenever this task asks for the same thing. Without one, a run is always made."""
    failed_states: list[str]
    """An earlier try's run is of no use if it is in one of these."""


class GetMissingPart(Struct):
    """See `bridge.patches.sensors`."""

    dag_id: str
    task_ids: list[str]
    task_group_id: str | None


@answers(TriggerDagRunOnce)
def trigger_once(
    tx: Transaction,
    caller: Caller,
    request: TriggerDagRunOnce,
    *,
    loader: RunLoader,
    roster: Roster,
    versions: Versions,
    timetables: Timetables,
) -> Reply:
    """The run and the note of who made it are one commit, so no crash can part them."""
    run_id = _made_by_earlier_try(tx, caller, request)
    if run_id is None:
        reply = runs.trigger(
            tx,
            caller,
            request,
            loader=loader,
            roster=roster,
            versions=versions,
            timetables=timetables,
        )
        run_id = request.run_id if reply == OK else None
    instance = caller.instance
    if run_id and request.identity and instance and instance.spec.retries:
        note = {"run_id": run_id, "try": instance.try_number, "max_tries": instance.max_tries}
        taskdata.put_task_state(tx.connection, owner_of(caller), _key(request), note, tx.now, None)
    return {"type": "TriggeredRun", "run_id": run_id}


def _made_by_earlier_try(tx: Transaction, caller: Caller, request: TriggerDagRunOnce) -> str | None:
    instance = caller.instance
    if not instance or not request.identity:
        return None
    if not (entry := taskdata.find_task_state(tx.connection, owner_of(caller), _key(request))):
        return None
    # A clear raises `max_tries`, and asks for the work to be done again.
    note = entry.value
    if note["max_tries"] != instance.max_tries or note["try"] == instance.try_number:
        return None
    run = history.find_run(tx.connection, request.dag_id, note["run_id"])
    return run.run_id if run and run.state not in request.failed_states else None


def _key(request: TriggerDagRunOnce) -> str:
    return f"turbofan.triggered.{request.identity}"


@answers(GetMissingPart, reads_runs=False)
def get_missing_part(
    tx: Transaction, caller: Caller, request: GetMissingPart, *, versions: Versions
) -> Reply:
    try:
        spec = versions.find(tx, request.dag_id, caller.run.owner)[0].graph.spec
    except NotFound:
        return _missing("DAG", request.dag_id)
    if absent := set(request.task_ids) - {task.task_id for task in spec.tasks}:
        return _missing("task", min(absent))
    if request.task_group_id and spec.tasks_of_group(request.task_group_id) is None:
        return _missing("task group", request.task_group_id)
    return _missing(None, None)


def _missing(kind: str | None, name: str | None) -> Reply:
    return {"type": "MissingPart", "kind": kind, "name": name}
