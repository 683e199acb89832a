"""Counts and histograms for `/metrics`."""

import bisect
from collections import Counter, defaultdict
from datetime import datetime

from turbofan.core.effects import Effects, LaunchAttempt
from turbofan.core.states import FINISHED
from turbofan.core.world import World
from turbofan.protocol.commands import DagStats, Histogram, Stats
from turbofan.protocol.work import Startup

BOUNDS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800, 7200)


class Statistics:
    def __init__(self) -> None:
        self._finished_tasks: Counter[str] = Counter()
        self._finished_runs: Counter[str] = Counter()
        self._dags: defaultdict[str, DagStats] = defaultdict(DagStats)
        self._histograms: defaultdict[str, Histogram] = defaultdict(
            lambda: Histogram(BOUNDS_S, [0] * (len(BOUNDS_S) + 1))
        )

    def observe(self, effects: Effects) -> None:
        for command in effects.commands:
            if isinstance(command, LaunchAttempt):
                self._span("task_wait", command.instance.scheduled_at, command.instance.queued_at)
        for instance in effects.finished:
            if instance.state in FINISHED:
                self._finished_tasks[instance.state.value] += 1
            if instance.queued_at:
                self._span("task_duration", instance.start_date, instance.end_date)
        for run in effects.started_runs:
            self._span("run_wait", run.queued_at, run.start_date)
        for run in effects.finished_runs:
            self._finished_runs[run.state.value] += 1
            self._span("run_duration", run.start_date, run.end_date)
            if not run.owner:
                dag = self._dags[run.dag_id]
                dag.finished[run.state.value] = dag.finished.get(run.state.value, 0) + 1
                if run.start_date and run.end_date:
                    dag.duration_s += max((run.end_date - run.start_date).total_seconds(), 0)

    def observe_startup(self, startup: Startup) -> None:
        for phase in ("queued", "bundle_prepare", "dag_file_parse", "spawn", "import"):
            self._add(f"startup_{phase}", getattr(startup, f"{phase}_ms") / 1000)

    def report(self, world: World) -> Stats:
        tasks: Counter[str] = Counter()
        for run in world.runs.values():
            tasks.update({s.value: n for s, n in run.counts.items() if s not in FINISHED})
        for dag_id, dag in world.dags.items():
            self._dags[dag_id].unfinished = Counter(
                run.state.value for run in dag.runs.values() if not run.owner
            )
        return Stats(
            runs=Counter(run.state.value for run in world.runs.values()),
            tasks=tasks,
            finished_tasks=self._finished_tasks,
            finished_runs=self._finished_runs,
            histograms=self._histograms,
            dags=self._dags,
        )

    def _span(self, name: str, start: datetime | None, end: datetime | None) -> None:
        if start and end:
            self._add(name, max((end - start).total_seconds(), 0))

    def _add(self, name: str, seconds: float) -> None:
        histogram = self._histograms[name]
        histogram.counts[bisect.bisect_left(BOUNDS_S, seconds)] += 1
        histogram.sum_s += seconds
