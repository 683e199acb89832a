"""Questions that only the scheduler's memory can answer."""

import time
from datetime import timedelta

from msgspec.structs import replace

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
    WhyAll,
    WorkerStatus,
)
from turbofan.scheduler.admin.catalog import require_dag
from turbofan.scheduler.admin.stats import Statistics
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.inbox import Inbox, NotYet
from turbofan.scheduler.runs.backfills import Backfills, OpenBackfill
from turbofan.scheduler.runs.create import run_id_for
from turbofan.scheduler.runs.loading import find_run
from turbofan.scheduler.runs.schedules import Schedules
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.callback_failures import CallbackFailures
from turbofan.scheduler.workers.callbacks import Callbacks
from turbofan.scheduler.workers.deferrals import TriggerPlacement
from turbofan.scheduler.workers.roster import Roster, attempts_of

MAX_WAITERS = 2000
NOT_CREATED = "not_created"


@handles(Why, read_only=True)
def why(tx: Transaction, query: Why, *, schedules: Schedules, backfills: Backfills) -> list[Waiter]:
    require_dag(tx, query.dag_id)
    explainer = Explainer(tx.engine.world)
    live = tx.engine.dag(query.dag_id).runs
    if query.run_id is None:
        runs = sorted(live.values(), key=lambda r: (r.state is RunState.QUEUED, r.slot.run_after))
    elif run := live.get(query.run_id):
        if query.task_id is not None and query.task_id not in run.nodes:
            raise NotFound(f"Run '{run.run_id}' has no task '{query.task_id}'.")
        runs = [run]
    else:
        find_run(tx, query.dag_id, query.run_id)
        return []
    waiters = (
        _next_scheduled(tx, schedules, explainer, query.dag_id) if query.run_id is None else []
    )
    if query.run_id is None and (backfill := backfills.open.get(query.dag_id)):
        waiters += _next_of_backfill(tx, explainer, backfill)
    for run in runs:
        waiters += explainer.waiters(run, query.task_id, query.map_index)
        if len(waiters) >= MAX_WAITERS:
            break
    return waiters


@handles(WhyAll, read_only=True)
def why_all(
    tx: Transaction, query: WhyAll, *, schedules: Schedules, backfills: Backfills
) -> list[Waiter]:
    world = tx.engine.world
    explainer = Explainer(world)
    waiters = [
        w for name in schedules.followed for w in _next_scheduled(tx, schedules, explainer, name)
    ]
    # A paused DAG is meant to have no next run.
    waiters = [waiter for waiter in waiters if waiter.reason.kind is not Blocker.PAUSED]
    for backfill in backfills.open.values():
        waiters += _next_of_backfill(tx, explainer, backfill)
    for run in world.runs.values():
        if len(waiters) >= MAX_WAITERS:
            break
        waiters += (w for w in explainer.waiters(run) if w.reason.kind is not Blocker.UPSTREAM)
    return waiters


def _next_scheduled(
    tx: Transaction, schedules: Schedules, explainer: Explainer, dag_id: str
) -> list[Waiter]:
    """A scheduled run is not created until it can start, so no run can give this reason."""
    followed = schedules.followed.get(dag_id)
    if followed is None:
        return []
    slot = followed.upcoming
    if followed.error:
        reason = Reason(Blocker.NOT_DUE, f"its timetable failed: {followed.error}")
    else:
        may_be_due = slot.run_after <= tx.now if slot else followed.answered_at is None
        no_room = explainer.no_room_reason(tx.engine.dag(dag_id))
        if not may_be_due or no_room is None:
            return []
        reason = no_room
    run_id = "next scheduled run"
    if slot and (latest := tx.engine.dag(dag_id).latest):
        run_id = run_id_for(latest.graph.spec, RunType.SCHEDULED, slot)
    return [Waiter(Ref(dag_id, run_id), NOT_CREATED, reason)]


def _next_of_backfill(
    tx: Transaction, explainer: Explainer, backfill: OpenBackfill
) -> list[Waiter]:
    """Nor is a backfill's run, so one waiter stands for all that are to come."""
    dag = tx.engine.dag(backfill.command.dag_id)
    reason = explainer.backfill_reason(dag, backfill.limit)
    if backfill.error:
        reason = Reason(Blocker.NOT_DUE, f"its timetable failed: {backfill.error}")
    elif not reason and not backfill.has_next_run:
        reason = Reason(Blocker.STARTING, "its runs are being listed")
    if reason is None or not (backfill.waiting or backfill.listed_to):
        return []
    return [
        Waiter(Ref(dag.dag_id, f"next run of backfill {backfill.limit.id}"), NOT_CREATED, reason)
    ]


@handles(AwaitRun, read_only=True)
def await_run(tx: Transaction, query: AwaitRun, *, inbox: Inbox) -> RunState:
    _hold_if(tx, inbox, query.run_id in tx.engine.dag(query.dag_id).runs)
    return RunState(find_run(tx, query.dag_id, query.run_id).state)


@handles(AwaitOwnRuns, read_only=True)
def await_own_runs(
    tx: Transaction, query: AwaitOwnRuns, *, inbox: Inbox, callbacks: Callbacks
) -> None:
    pending = callbacks.pending.values()
    runs = (*tx.engine.world.runs.values(), *(callback.run for callback in pending))
    _hold_if(tx, inbox, tx.actor is not None and any(run.owner == tx.actor for run in runs))


def _hold_if(tx: Transaction, inbox: Inbox, is_early: bool) -> None:
    if is_early and tx.envelope:
        inbox.hold(tx.envelope)
        raise NotYet


@handles(GetStats, read_only=True)
def get_stats(
    tx: Transaction, query: GetStats, *, statistics: Statistics, failures: CallbackFailures
) -> Stats:
    return replace(statistics.report(tx.engine.world), callback_failures=failures.counts)


@handles(GetWorkers, read_only=True)
def get_workers(
    tx: Transaction, query: GetWorkers, *, roster: Roster, triggers: TriggerPlacement
) -> list[WorkerStatus]:
    return [
        WorkerStatus(
            worker.id,
            worker.info.kind,
            worker.info.process.hostname,
            worker.info.process.pid,
            worker.info.queues,
            connected=worker.sender is not None,
            draining=worker.draining,
            attempts=len(attempts_of(tx, worker)),
            triggers=triggers.load[worker.id],
            seen_at=tx.now - timedelta(seconds=time.monotonic() - worker.seen_at),
        )
        for worker in roster.workers.values()
    ]
