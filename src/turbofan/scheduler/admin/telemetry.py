"""What Airflow's scheduler would report, under its names. See `protocol.telemetry`.

A task's own process reports the rest, such as `ti.finish` and `task.duration`, as in Airflow.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from turbofan.core.effects import Effects, EndedTry, LaunchAttempt
from turbofan.core.model import Instance, Run
from turbofan.core.states import RunState, RunType, TaskState
from turbofan.protocol.commands import GetPools
from turbofan.protocol.telemetry import Measurements, Metric, Traced, TraceSpan
from turbofan.scheduler.admin.pools import Pools, get_pools
from turbofan.scheduler.transaction import Transaction
from turbofan.scheduler.workers.roster import Roster
from turbofan.settings import Settings
from turbofan.store.queries.dags import DAGS, IMPORT_ERRORS

_BACK_ENDS = ("statsd_on", "statsd_datadog_enabled", "otel_on")
_GAUGED = (TaskState.SCHEDULED, TaskState.QUEUED, TaskState.RUNNING, TaskState.DEFERRED)


class Telemetry:
    def __init__(self, settings: Settings, roster: Roster, pools: Pools) -> None:
        config = settings.airflow
        self._has_metrics = any(config.flag("metrics", name, False) for name in _BACK_ENDS)
        self._has_traces = config.flag("traces", "otel_on", False)
        self._parallelism = config.integer("core", "parallelism", 32)
        self._executor = f"{settings.executor.title()}Executor"
        self._roster = roster
        self._pools = pools
        self._gauged: set[tuple[TaskState, str, str, str]] = set()

    def observe(self, tx: Transaction, effects: Effects) -> None:
        metrics = list(_events(effects)) if self._has_metrics else []
        self._send(tx, metrics, list(_spans(effects)) if self._has_traces else [])

    def beat(self, tx: Transaction) -> None:
        if self._has_metrics:
            self._send(tx, [Metric("count", "scheduler_heartbeat"), *self._gauges(tx)], [])

    def _send(self, tx: Transaction, metrics: list[Metric], spans: list[TraceSpan]) -> None:
        """Always to the same worker, since a back end may keep the sum of a counter there."""
        if (metrics or spans) and (takers := self._roster.takers(None)):
            self._roster.order(tx, takers[0].id, Measurements(metrics, spans))

    def _gauges(self, tx: Transaction) -> Iterator[Metric]:
        runs = tx.engine.world.runs.values()
        yield _gauge("scheduler.dagruns.running", sum(r.state is RunState.RUNNING for r in runs))
        yield _gauge("dagbag_size", DAGS.where(is_stale=False).count(tx.connection))
        yield _gauge("dag_processing.import_errors", IMPORT_ERRORS.count(tx.connection))

        counts = Counter(
            (instance.state, instance.spec.queue, run.dag_id, instance.task_id)
            for run in runs
            if any(run.counts[state] for state in _GAUGED)
            for instance in run.instances()
            if instance.state in _GAUGED
        )
        totals: Counter[TaskState] = Counter()
        # A gauge keeps its last value, so one that has no instance left is set to zero once.
        for key in self._gauged | counts.keys():
            state, queue, dag_id, task_id = key
            totals[state] += counts[key]
            yield _gauge(f"ti.{state}", counts[key], queue=queue, dag_id=dag_id, task_id=task_id)
        self._gauged = set(counts)

        queued, running = totals[TaskState.QUEUED], totals[TaskState.RUNNING]
        for name, status, value in (
            ("open_slots", "open", max(self._parallelism - queued - running, 0)),
            ("queued_tasks", "queued", queued),
            ("running_tasks", "running", running),
        ):
            yield _gauge(
                f"executor.{name}", value, status=status, executor_class_name=self._executor
            )
        yield from self._pool_gauges(tx)

    def _pool_gauges(self, tx: Transaction) -> Iterator[Metric]:
        starving = 0
        for pool in get_pools(tx, GetPools(), pools=self._pools):
            size = pool.settings.slots if pool.settings else 0
            free = max(size - pool.occupied_slots, 0)
            is_short = size >= 0 and pool.scheduled_slots > free
            values = {
                **({"open_slots": free} if size >= 0 else {}),
                "queued_slots": pool.queued_slots,
                "running_slots": pool.running_slots,
                "deferred_slots": pool.deferred_slots,
                "scheduled_slots": pool.scheduled_slots,
                "starving_tasks": pool.waiting_tasks if is_short else 0,
            }
            starving += values["starving_tasks"]
            yield from (_gauge(f"pool.{k}", v, pool_name=pool.name) for k, v in values.items())
        yield _gauge("scheduler.tasks.starving", starving)


def _gauge(name: str, value: float, **tags: str) -> Metric:
    return Metric("gauge", name, value, tags)


def _time(
    name: str, start: datetime | None, end: datetime | None, tags: dict[str, str]
) -> Iterator[Metric]:
    if start and end and start <= end:
        yield Metric("seconds", name, (end - start).total_seconds(), tags)


def _events(effects: Effects) -> Iterator[Metric]:
    for command in effects.commands:
        if isinstance(command, LaunchAttempt):
            ti = command.instance
            tags = _task_tags(ti) | {"queue": ti.spec.queue}
            yield from _time("task.scheduled_duration", ti.scheduled_at, ti.queued_at, tags)
    # A task's process counts the failures that it sees.
    for ti in effects.lost:
        tags = _task_tags(ti)
        kind = ti.spec.details.get("class_ref", {}).get("class_name", ti.spec.operator)
        yield Metric("count", "ti_failures", 1, tags)
        yield Metric("count", "operator_failures", 1, tags | {"operator_name": kind})
        yield Metric("count", "scheduler.tasks.killed_externally", 1, tags)
    for ti in effects.finished:
        tags = _task_tags(ti) | {"queue": ti.spec.queue}
        yield from _time("task.queued_duration", ti.queued_at, ti.start_date, tags)
    for run in effects.started_runs:
        if _is_on_schedule(run):
            tags = {"dag_id": run.dag_id}
            yield from _time("dagrun.schedule_delay", run.slot.run_after, run.start_date, tags)
        elif run.run_type is RunType.ASSET_TRIGGERED and not run.clear_number:
            yield Metric("count", "asset.triggered_dagruns")
    for run in effects.finished_runs:
        tags = {"dag_id": run.dag_id, "run_type": run.run_type.value}
        yield from _time(f"dagrun.duration.{run.state}", run.start_date, run.end_date, tags)
        if _is_on_schedule(run):
            first = min((ti.start_date for ti in run.instances() if ti.start_date), default=None)
            yield from _time("dagrun.first_task_scheduling_delay", run.slot.run_after, first, tags)


def _is_on_schedule(run: Run) -> bool:
    return run.run_type is RunType.SCHEDULED and not run.clear_number


def _task_tags(instance: Instance) -> dict[str, str]:
    return {"dag_id": instance.run.dag_id, "task_id": instance.task_id}


def _spans(effects: Effects) -> Iterator[TraceSpan]:
    retried = [each for each in effects.ended_tries if not each.is_cleared]
    tries: list[Instance | EndedTry] = [*retried, *effects.finished]
    for each in tries:
        ti = each.instance if isinstance(each, EndedTry) else each
        if each.try_number and each.start_date and each.end_date:
            traced = Traced(*_names(ti.run), ti.task_id, ti.map_index, each.try_number)
            yield TraceSpan(traced, each.start_date, each.end_date, each.state.value)
    for run in effects.finished_runs:
        if (start := run.queued_at or run.start_date) and run.end_date:
            facts = {
                "run_type": run.run_type.value,
                "start_date": run.start_date,
                "end_date": run.end_date,
                "queued_at": run.queued_at,
                "logical_date": run.slot.logical_date,
            }
            attributes = {f"airflow.dag_run.{k}": str(v) for k, v in facts.items() if v}
            yield TraceSpan(Traced(*_names(run)), start, run.end_date, run.state.value, attributes)


def _names(run: Run) -> tuple[str, str, datetime, int]:
    return run.dag_id, run.run_id, run.slot.run_after, run.clear_number
