"""What is late, over all DAGs."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple

from sqlalchemy import Connection

from turbofan import clock
from turbofan.core.states import RunState
from turbofan.operations.backend import Backend
from turbofan.store.queries.dags import DAGS, DagRecord
from turbofan.store.queries.overview import recent_runs
from turbofan.store.queries.runs import RUNS, RunRecord
from turbofan.store.queries.trouble import MissedDeadline, MissedSla, missed_deadlines, missed_slas

GRACE = timedelta(minutes=1)
"""Nothing counts as late by less."""
RECENT_RUNS = 20
FEWEST_SAMPLES = 3
MOST_READ = 500


class SlowRun(NamedTuple):
    run: RunRecord
    usual_s: float


@dataclass(frozen=True)
class Delays:
    missed: list[MissedDeadline]
    slas: list[MissedSla]
    overdue: list[DagRecord]
    """Their next scheduled run is due, and has not been made."""
    slow: list[SlowRun]
    """Running for over twice as long as their DAG's recent successes took."""

    def __len__(self) -> int:
        return len(self.missed) + len(self.slas) + len(self.overdue) + len(self.slow)


def find(backend: Backend, after: datetime, before: datetime) -> Delays:
    """The two times bound the missed deadlines and SLAs. The rest is as it is now."""
    now = clock.now()
    overdue = DAGS.where(is_paused=False, is_stale=False, next_run_after_lt=now - GRACE)
    running = RUNS.where(state=RunState.RUNNING, start_date_lt=now - GRACE).order_by("start_date")
    with backend.read() as connection:
        runs = running.fetch(connection, MOST_READ)
        usual = {dag_id: _usual(connection, dag_id) for dag_id in {run.dag_id for run in runs}}
        return Delays(
            missed_deadlines(connection, after, before, MOST_READ),
            missed_slas(connection, after, before, MOST_READ),
            overdue.order_by("next_run_after").fetch(connection, MOST_READ),
            [
                SlowRun(run, took.total_seconds())
                for run in runs
                if (took := usual[run.dag_id]) is not None
                and now - (run.start_date or now) > took + max(took, GRACE)
            ],
        )


def _usual(connection: Connection, dag_id: str) -> timedelta | None:
    seconds = [
        (run.end_date - run.start_date).total_seconds()
        for run in recent_runs(connection, dag_id, RECENT_RUNS)
        if run.state == RunState.SUCCESS and run.start_date and run.end_date
    ]
    return timedelta(seconds=median(seconds)) if len(seconds) >= FEWEST_SAMPLES else None
