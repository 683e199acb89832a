"""Task instances and their tries."""

from datetime import datetime

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy import Connection

from turbofan.core.reasons import Ref
from turbofan.core.states import TaskState
from turbofan.processes import ProcessId
from turbofan.protocol.work import Startup
from turbofan.store.queries.listing import Field, Listing, columns, seconds_between
from turbofan.store.queries.runs import VERSION_NUMBER
from turbofan.store.tables.runs import runs, task_instances, tries

INSTANCE_KEY = ("run", "task_id", "map_index")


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


class Instance(Try, frozen=True):
    """A task instance, which describes its latest try."""

    logical_date: datetime | None
    run_after: datetime
    data_interval_start: datetime | None
    data_interval_end: datetime | None
    note: str | None


def instance_fields(table: sa.Table) -> dict[str, Field]:
    """The fields of a table that is keyed by task instance, joined with `runs`."""
    dates = ("logical_date", "run_after", "data_interval_start", "data_interval_end")
    of_run = columns(runs, ("dag_id", "run_id", "version_id", *dates))
    return columns(table) | of_run | {"version_number": VERSION_NUMBER}


def _try_fields(table: sa.Table) -> dict[str, Field]:
    duration = seconds_between(table.c.start_date, table.c.end_date)
    return instance_fields(table) | {"duration": duration}


INSTANCES = Listing(Instance, task_instances.join(runs), _try_fields(task_instances), INSTANCE_KEY)

EARLIER_TRIES = Listing(Try, tries.join(runs), _try_fields(tries), (*INSTANCE_KEY, "try_number"))


def get_instance(
    connection: Connection, dag_id: str, run_id: str, task_id: str, map_index: int = -1
) -> Instance:
    of_task = INSTANCES.where(dag_id=dag_id, run_id=run_id, task_id=task_id)
    problem = f"Run {run_id!r} has no task instance {Ref(dag_id, run_id, task_id, map_index)}."
    if map_index < 0 and of_task.where(map_index=0).count(connection):
        problem = f"Task {task_id!r} is mapped in run {run_id!r}. Give a map index."
    return of_task.where(map_index=map_index).require(connection, problem)


def list_tries(connection: Connection, instance: Instance) -> list[Try]:
    """Oldest first. An instance that has never run has none."""
    found = EARLIER_TRIES.where(
        run=instance.run, task_id=instance.task_id, map_index=instance.map_index
    ).fetch(connection)
    if instance.try_number > (found[-1].try_number if found else 0):
        found.append(instance)
    return found
