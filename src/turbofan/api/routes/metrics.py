"""Prometheus metrics, which are the scheduler's own counts."""

from collections.abc import Iterator
from itertools import accumulate
from typing import get_args

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from turbofan.api.context import Api
from turbofan.api.routing import Router
from turbofan.core.states import FINISHED, RUN_FINISHED, RunState, TaskState
from turbofan.errors import Unavailable
from turbofan.operations.backend import Backend
from turbofan.operations.metrics import outcomes_of_dags
from turbofan.protocol.callbacks import CallbackKind
from turbofan.protocol.commands import DagStats, GetPools, GetStats, Histogram, PoolUse, Stats
from turbofan.store.queries.outcomes import Outcomes

# A token expires, and Prometheus cannot log in again, so it may send a password instead.
router = Router("/metrics", takes_password=True)

POOL_GAUGES = {
    "occupied_slots": "Slots that are held.",
    "running_slots": "Slots of running tasks.",
    "queued_slots": "Slots of tasks that are handed to a worker and have not started.",
    "deferred_slots": "Slots of deferred tasks.",
    "scheduled_slots": "Slots that ready tasks are waiting for.",
    "waiting_tasks": "Ready tasks in the pool's line.",
}
HISTOGRAMS = {
    "task_wait": "From a task being ready until it is handed to a worker.",
    "task_duration": "From the start of a try to its end.",
    "run_wait": "From a run being queued to its start.",
    "run_duration": "From the start of a run to its end.",
}
DAG_GAUGES = {
    "last_run_failed": "1 if the latest finished run has failed, and the DAG is not paused.",
    "last_success_timestamp_seconds": "When the latest successful run ended; 0 for never.",
    "next_run_timestamp_seconds": "When the next scheduled run is due.",
}
STARTUP = "startup_"


@router.get("")
def show_metrics(api: Api) -> Response:
    return Response(generate_latest(_Scheduler(api)), media_type=CONTENT_TYPE_LATEST)


class _Scheduler(Collector):
    def __init__(self, api: Backend) -> None:
        self._api = api

    def collect(self) -> Iterator[Metric]:
        up = "turbofan_scheduler_up", "1 if the scheduler answered."
        try:
            stats, pools = self._api.ask(GetStats()), self._api.ask(GetPools())
            dags, left_out = outcomes_of_dags(self._api)
        except Unavailable:
            yield GaugeMetricFamily(*up, 0)
            return
        yield GaugeMetricFamily(*up, 1)
        yield from _pools(pools)
        yield from _counts(stats)
        yield _callback_failures(stats)
        yield from _histograms(stats.histograms)
        yield from _dag_counts({dag.dag_id: stats.dags.get(dag.dag_id, DagStats()) for dag in dags})
        yield from _dag_outcomes(dags)
        yield GaugeMetricFamily("turbofan_dags_left_out", "DAGs that have no series.", left_out)


def _pools(pools: list[PoolUse]) -> Iterator[Metric]:
    size = GaugeMetricFamily("turbofan_pool_slots", "Size; -1 is unlimited.", labels=["pool"])
    for pool in pools:
        if pool.settings is not None:
            size.add_metric([pool.name], pool.settings.slots)
    yield size
    for name, meaning in POOL_GAUGES.items():
        gauge = GaugeMetricFamily(f"turbofan_pool_{name}", meaning, labels=["pool"])
        for pool in pools:
            gauge.add_metric([pool.name], getattr(pool, name))
        yield gauge


def _counts(stats: Stats) -> Iterator[Metric]:
    """Every state has a series from the start, so that rates and alerts see its first change."""
    for noun, live, ended, states, finished in (
        ("runs", stats.runs, stats.finished_runs, RunState, RUN_FINISHED),
        ("tasks", stats.tasks, stats.finished_tasks, TaskState, FINISHED),
    ):
        gauge = GaugeMetricFamily(f"turbofan_{noun}", f"Unfinished {noun}.", labels=["state"])
        counter = CounterMetricFamily(
            f"turbofan_{noun}_finished", f"The {noun} that have finished.", labels=["state"]
        )
        for state in states:
            if state in finished:
                counter.add_metric([state.value], ended.get(state, 0))
            else:
                gauge.add_metric([state.value], live.get(state, 0))
        yield gauge
        yield counter


def _dag_counts(dags: dict[str, DagStats]) -> Iterator[Metric]:
    by_state = ["dag_id", "state"]
    live = GaugeMetricFamily("turbofan_dag_runs", "Unfinished runs.", labels=by_state)
    ended = CounterMetricFamily("turbofan_dag_runs_finished", "Finished runs.", labels=by_state)
    took = SummaryMetricFamily(
        "turbofan_dag_run_duration_seconds", HISTOGRAMS["run_duration"], labels=["dag_id"]
    )
    for dag_id, dag in dags.items():
        for state in RunState:
            if state in RUN_FINISHED:
                ended.add_metric([dag_id, state.value], dag.finished.get(state, 0))
            else:
                live.add_metric([dag_id, state.value], dag.unfinished.get(state, 0))
        took.add_metric([dag_id], sum(dag.finished.values()), dag.duration_s)
    yield from (live, ended, took)


def _dag_outcomes(dags: list[Outcomes]) -> Iterator[Metric]:
    """These come from the store, so a restart changes none."""
    failed, success, following = gauges = [
        GaugeMetricFamily(f"turbofan_dag_{name}", meaning, labels=["dag_id"])
        for name, meaning in DAG_GAUGES.items()
    ]
    for dag in dags:
        failed.add_metric([dag.dag_id], dag.last_state == "failed" and not dag.is_paused)
        succeeded_at = dag.last_success_at
        success.add_metric([dag.dag_id], succeeded_at.timestamp() if succeeded_at else 0)
        if dag.next_run_after and not dag.is_paused:
            following.add_metric([dag.dag_id], dag.next_run_after.timestamp())
    yield from gauges


def _callback_failures(stats: Stats) -> Metric:
    counter = CounterMetricFamily(
        "turbofan_callback_failures", "Failed callbacks, e-mails and listeners.", labels=["kind"]
    )
    for kind in get_args(CallbackKind):
        counter.add_metric([kind], stats.callback_failures.get(kind, 0))
    return counter


def _histograms(histograms: dict[str, Histogram]) -> Iterator[Metric]:
    startup = HistogramMetricFamily(
        "turbofan_task_startup_seconds",
        "From a task being ready to its first line, by phase.",
        labels=["phase"],
    )
    for name, histogram in histograms.items():
        bounds = [*map(str, map(float, histogram.bounds_s)), "+Inf"]
        buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
        if name.startswith(STARTUP):
            startup.add_metric([name.removeprefix(STARTUP)], buckets, histogram.sum_s)
        else:
            yield HistogramMetricFamily(
                f"turbofan_{name}_seconds", HISTOGRAMS[name], buckets, histogram.sum_s
            )
    yield startup
