"""Which runs and task instances a clear or a mark is about."""

import re
from collections.abc import Iterable
from datetime import datetime

from turbofan.core.reasons import Ref
from turbofan.errors import Invalid
from turbofan.operations.backend import Backend
from turbofan.protocol.commands import Selection
from turbofan.store.queries.dags import get_dag
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.runs import RUNS, get_run


def of_ref(ref: Ref, *, upstream: bool = False, downstream: bool = False) -> Selection:
    """A whole run, every instance of one task, or one instance of a mapped task."""
    index = ref.map_index if ref.map_index >= 0 else None
    tasks = None if ref.task_id is None else ((ref.task_id, index),)
    return Selection(ref.dag_id, (ref.run_id,), tasks, upstream, downstream)


def matching(
    backend: Backend,
    dag_id: str,
    run_ids: Iterable[str],
    pattern: re.Pattern[str] | None,
    map_index: int | None = None,
    *,
    upstream: bool = False,
    downstream: bool = False,
) -> Selection:
    """The tasks whose id has a match for `pattern`, in those of the runs that have one."""
    if pattern is None and map_index is None:
        return Selection(dag_id, tuple(run_ids))
    wanted = set(run_ids)
    only_run = next(iter(wanted)) if len(wanted) == 1 else None
    instances = INSTANCES.where(dag_id=dag_id, run_id=only_run, map_index=map_index)
    with backend.read() as connection:
        pairs = instances.count_by(connection, "run_id", "task_id")
    matches = sorted(
        (run_id, task_id)
        for run_id, task_id in pairs
        if run_id in wanted and (pattern is None or pattern.search(task_id))
    )
    runs = tuple(dict.fromkeys(run_id for run_id, _ in matches))
    tasks = tuple(dict.fromkeys((task_id, map_index) for _, task_id in matches))
    return Selection(dag_id, runs, tasks, upstream, downstream)


def runs_between(
    backend: Backend, dag_id: str, start: datetime | None, end: datetime | None
) -> tuple[str, ...]:
    """By logical date. With neither bound, the runs that have no logical date count too."""
    runs = RUNS.where(dag_id=dag_id, logical_date_gte=start, logical_date_lte=end)
    with backend.read() as connection:
        get_dag(connection, dag_id)
        return tuple(runs.column(connection, "run_id"))


def runs_around(
    backend: Backend, dag_id: str, run_id: str, past: bool, future: bool
) -> tuple[str, ...]:
    with backend.read() as connection:
        date = get_run(connection, dag_id, run_id).logical_date
    if not (past or future):
        return (run_id,)
    if date is None:
        raise Invalid(
            f"Run {run_id!r} has no logical date, so it has no past or future runs. "
            "Leave out include_past and include_future."
        )
    return runs_between(backend, dag_id, None if past else date, None if future else date)
