"""Task instances and their tries."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy import Connection

from turbofan.core.reasons import Ref
from turbofan.core.states import TaskState
from turbofan.procs.identity import ProcessId
from turbofan.protocol.work import Startup
from turbofan.store.listing import Condition, Field, Listing, columns, seconds_between
from turbofan.store.queries.runs import VERSION_NUMBER
from turbofan.store.tables.runs import runs, task_instances, tries

INSTANCE_KEY = ("run", "task_id", "map_index")
BATCH = 500


class OfInstance(Struct, frozen=True):
    """The fields that name a task instance. `run` is its run's `id`."""

    run: int
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    version_id: int | None

    @property
    def ref(self) -> Ref:
        return Ref(self.dag_id, self.run_id, self.task_id, self.map_index)


Record = TypeVar("Record", bound=OfInstance)


class Try(OfInstance, frozen=True):
    try_number: int
    state: TaskState
    cause: str
    max_tries: int
    operator: str
    pool: str
    pool_slots: int
    priority: int
    queue: str
    scheduled_at: datetime | None
    queued_at: datetime | None
    start_date: datetime | None
    end_date: datetime | None
    duration: float | None
    process: ProcessId | None
    startup: Startup | None
    rendered_map_index: str | None


class InstanceRecord(Try, frozen=True):
    """A task instance, which describes its latest try."""

    logical_date: datetime | None
    run_after: datetime
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    note: str | None
    updated_at: datetime


def instance_fields(table: sa.Table) -> dict[str, Field]:
    """The fields of a table that is keyed by task instance, joined with `runs`."""
    dates = ("logical_date", "run_after", "data_interval_start", "data_interval_end")
    of_run = columns(runs, ("dag_id", "run_id", "version_id", *dates))
    return columns(table) | of_run | {"version_number": VERSION_NUMBER}


def _try_fields(table: sa.Table) -> dict[str, Field]:
    duration = seconds_between(table.c.start_date, table.c.end_date)
    return instance_fields(table) | {"duration": duration}


_MAP_LABEL = sa.func.coalesce(
    task_instances.c.rendered_map_index,
    sa.case((task_instances.c.map_index >= 0, sa.cast(task_instances.c.map_index, sa.Text))),
)


def _is_among(tasks: Mapping[int, Sequence[str]]) -> Condition:
    pairs = [(version, task_id) for version, task_ids in tasks.items() for task_id in task_ids]
    return sa.tuple_(runs.c.version_id, task_instances.c.task_id).in_(pairs)


INSTANCES = Listing(
    InstanceRecord,
    task_instances.join(runs),
    _try_fields(task_instances) | {"map_label": _MAP_LABEL},
    INSTANCE_KEY,
    filters={
        "tasks_by_version": _is_among,
        "run_among": task_instances.c.run.in_,
        "has_startup": lambda _: task_instances.c.startup.is_not(None),
    },
)

TASK_HISTORY = Listing(
    InstanceRecord,
    task_instances.join(runs),
    _try_fields(task_instances) | {"map_label": _MAP_LABEL, "run": runs.c.id},
    INSTANCE_KEY,
).order_by("-run")
"""For one task of one DAG. Ordering by the run's own id lets SQLite do without a sort."""

EARLIER_TRIES = Listing(Try, tries.join(runs), _try_fields(tries), (*INSTANCE_KEY, "try_number"))


def newest_first(instances: Listing[InstanceRecord], most: int) -> Listing[InstanceRecord]:
    """Good for the first `most`. Their runs are found first, which for a state is much faster:
    an index answers it without reading any instance."""
    of_runs = instances.values("run").distinct().order_by(task_instances.c.run.desc())
    return instances.where(run_among=of_runs.limit(most).correlate(None)).order_by("-run")


def get_instance(
    connection: Connection, dag_id: str, run_id: str, task_id: str, map_index: int = -1
) -> InstanceRecord:
    of_task = INSTANCES.where(dag_id=dag_id, run_id=run_id, task_id=task_id)
    problem = f"Run {run_id!r} has no task instance {Ref(dag_id, run_id, task_id, map_index)}."
    if map_index < 0 and of_task.where(map_index=0).count(connection):
        problem = f"Task {task_id!r} is mapped in run {run_id!r}. Give a map index."
    return of_task.where(map_index=map_index).require(connection, problem)


def list_tries(connection: Connection, instance: InstanceRecord) -> list[Try]:
    """Oldest first. An instance that has never run has none."""
    found = EARLIER_TRIES.where(
        run=instance.run, task_id=instance.task_id, map_index=instance.map_index
    ).fetch(connection)
    if instance.try_number > (found[-1].try_number if found else 0):
        found.append(instance)
    return found


def of_instances(
    connection: Connection, listing: Listing[Record], refs: Iterable[Ref]
) -> list[Record]:
    """The records of any number of task instances."""
    by_run: dict[tuple[str, str], list[Ref]] = defaultdict(list)
    for ref in refs:
        by_run[ref.dag_id, ref.run_id].append(ref)
    found = []
    for (dag_id, run_id), of_run in by_run.items():
        for start in range(0, len(of_run), BATCH):
            wanted = set(of_run[start : start + BATCH])
            candidates = listing.where(
                dag_id=dag_id,
                run_id=run_id,
                task_id={ref.task_id for ref in wanted},
                map_index={ref.map_index for ref in wanted},
            )
            found += [record for record in candidates.fetch(connection) if record.ref in wanted]
    return found
