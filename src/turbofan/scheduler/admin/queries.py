"""Questions that only the scheduler's memory can answer."""

import time
from datetime import timedelta

from turbofan.core.reasons import Blocker, Reason, Ref, Waiter
from turbofan.core.states import RunState, RunType
from turbofan.core.why import Explainer
from turbofan.errors import NotFound
from turbofan.protocol.commands import (
    AwaitOwnRuns,
    AwaitRun,
    GetStats,
    GetWorkers,
    Stats,
    Why,
    WorkerStatus,
)
from turbofan.scheduler.admin.catalog import require_dag
from turbofan.scheduler.recovery import find_run
from turbofan.scheduler.runs.create import run_id_for
from turbofan.scheduler.turn import NotYet, Turn, handles
from turbofan.scheduler.workers.roster import attempts_of

MAX_WAITERS = 2000
NOT_CREATED = "not_created"


@handles(Why, read_only=True)
def why(turn: Turn, query: Why) -> list[Waiter]:
    turn.flush()
    require_dag(turn, query.dag_id)
    explainer = Explainer(turn.engine.world)
    live = turn.engine.world.dag(query.dag_id).runs
    if query.run_id is None:
        runs = sorted(live.values(), key=lambda r: (r.state is RunState.QUEUED, r.slot.run_after))
    elif run := live.get(query.run_id):
        if query.task_id is not None and query.task_id not in run.nodes:
            raise NotFound(f"Run '{run.run_id}' has no task '{query.task_id}'.")
        runs = [run]
    else:
        find_run(turn, query.dag_id, query.run_id)
        return []
    waiters = _next_scheduled(turn, explainer, query.dag_id) if query.run_id is None else []
    for run in runs:
        waiters += explainer.waiters(run, query.task_id, query.map_index)
        if len(waiters) >= MAX_WAITERS:
            break
    return waiters


def _next_scheduled(turn: Turn, explainer: Explainer, dag_id: str) -> list[Waiter]:
    """A scheduled run is not created until it can start, so it has to be spoken for."""
    timeline = turn.state.schedules.timelines.get(dag_id)
    if timeline is None:
        return []
    slot = timeline.upcoming
    if timeline.error:
        reason = Reason(Blocker.NOT_DUE, f"its timetable failed: {timeline.error}")
    else:
        may_be_due = slot.run_after <= turn.now if slot else timeline.answered_at is None
        no_room = explainer.no_room_reason(turn.engine.world.dag(dag_id))
        if not may_be_due or no_room is None:
            return []
        reason = no_room
    run_id = run_id_for(RunType.SCHEDULED, slot) if slot else "next scheduled run"
    return [Waiter(Ref(dag_id, run_id), NOT_CREATED, reason)]


@handles(AwaitRun, read_only=True)
def await_run(turn: Turn, query: AwaitRun) -> RunState:
    turn.flush()
    _hold_if(turn, query.run_id in turn.engine.world.dag(query.dag_id).runs)
    return RunState(find_run(turn, query.dag_id, query.run_id).state)


@handles(AwaitOwnRuns, read_only=True)
def await_own_runs(turn: Turn, query: AwaitOwnRuns) -> None:
    turn.flush()
    callbacks = turn.state.callbacks.pending.values()
    runs = (*turn.engine.world.runs.values(), *(callback.run for callback in callbacks))
    _hold_if(turn, turn.actor is not None and any(run.owner == turn.actor for run in runs))


def _hold_if(turn: Turn, is_early: bool) -> None:
    if is_early and turn.envelope:
        turn.state.awaiting.append(turn.envelope)
        raise NotYet


@handles(GetStats, read_only=True)
def get_stats(turn: Turn, query: GetStats) -> Stats:
    return turn.state.statistics.report(turn.engine.world)


@handles(GetWorkers, read_only=True)
def get_workers(turn: Turn, query: GetWorkers) -> list[WorkerStatus]:
    return [
        WorkerStatus(
            worker.id,
            worker.info.kind,
            worker.info.process.hostname,
            worker.info.process.pid,
            worker.info.queues,
            connected=worker.sender is not None,
            draining=worker.draining,
            attempts=len(attempts_of(turn, worker)),
            triggers=turn.state.triggers.load[worker.id],
            seen_at=turn.now - timedelta(seconds=time.monotonic() - worker.seen_at),
        )
        for worker in turn.state.roster.workers.values()
    ]
