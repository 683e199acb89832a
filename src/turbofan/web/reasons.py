"""Why the things on a page wait, as the scheduler's own gates say."""

from collections.abc import Iterable

from turbofan.core.reasons import Blocker, Ref, Waiter
from turbofan.core.states import FINISHED, RUN_FINISHED, RunState, TaskState
from turbofan.protocol.commands import Why
from turbofan.store.queries.instances import InstanceRecord
from turbofan.store.queries.runs import RunRecord
from turbofan.web.visit import Visit

NOT_WAITING = FINISHED | {TaskState.RUNNING}

_ROUTINE = (Blocker.UPSTREAM, Blocker.RUN_QUEUED, Blocker.STARTING)


def notable(waiters: Iterable[Waiter]) -> list[Waiter]:
    """Those that the graph does not already explain."""
    return [waiter for waiter in waiters if waiter.reason.kind not in _ROUTINE]


def in_run(
    visit: Visit, run: RunRecord, task_id: str | None = None, map_index: int | None = None
) -> list[Waiter]:
    if run.state in RUN_FINISHED:
        return []
    return visit.ask(Why(run.dag_id, run.run_id, task_id, map_index)) or []


def of_runs(visit: Visit, runs: Iterable[RunRecord]) -> dict[str, dict[str, Waiter]]:
    """For each queued run, by DAG and run id."""
    found: dict[str, dict[str, Waiter]] = {}
    for run in runs:
        if run.state is RunState.QUEUED:
            for waiter in in_run(visit, run):
                if waiter.ref.task_id is None:
                    found.setdefault(run.dag_id, {})[run.run_id] = waiter
    return found


def of_instances(visit: Visit, instances: Iterable[InstanceRecord]) -> dict[Ref, Waiter]:
    """Of the instances of a map that wait alike, only the first to be listed gets the reason."""
    of_run: dict[int, dict[tuple[str | None, str], Waiter]] = {}
    found = {}
    for instance in instances:
        if instance.state in NOT_WAITING:
            continue
        if instance.run not in of_run:
            waiters = visit.ask(Why(instance.dag_id, instance.run_id)) or ()
            of_run[instance.run] = {(each.ref.task_id, each.state): each for each in waiters}
        left = of_run[instance.run]
        own = left.pop((instance.task_id, instance.state), None)
        if waiter := own or left.pop((None, RunState.QUEUED), None):
            found[instance.ref] = waiter
    return found
