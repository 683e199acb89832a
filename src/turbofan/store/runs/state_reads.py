"""Reading runs back into the core, and queries about runs that are no longer in memory."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, bindparam, exists, func, select

from turbofan.core.model import (
    Attempt,
    Backfill,
    Dag,
    Deferral,
    HeldSlots,
    Instance,
    Pause,
    Run,
    Version,
)
from turbofan.core.reasons import Blocker
from turbofan.core.spec import RunSlot
from turbofan.core.states import RunCause, RunState, RunType, TaskState
from turbofan.procs.identity import ProcessId
from turbofan.store.cipher import Cipher
from turbofan.store.tables.runs import runs, task_instances

RunRow = Row[Any]

_UNFINISHED = [RunState.QUEUED.value, RunState.RUNNING.value]
_GOOD = [TaskState.SUCCESS.value, TaskState.SKIPPED.value, TaskState.REMOVED.value]
_NOT_GOOD = [state.value for state in TaskState if state.value not in _GOOD]

_OF_DAG = runs.c.dag_id == bindparam("dag_id")
_BY_RUN_ID = select(runs).where(_OF_DAG, runs.c.run_id == bindparam("run_id"))
_BY_DATE = select(runs).where(_OF_DAG, runs.c.logical_date == bindparam("logical_date"))
_OF_TASK = (
    task_instances.c.run == bindparam("run"),
    task_instances.c.task_id == bindparam("task_id"),
)
_INSTANCES = (
    select(task_instances)
    .where(task_instances.c.run == bindparam("run"))
    .order_by(*task_instances.primary_key)
)
_HAS_TASK = select(exists().where(*_OF_TASK))
_IS_NOT_GOOD = select(exists().where(*_OF_TASK, task_instances.c.state.in_(_NOT_GOOD)))


def live_runs(connection: Connection) -> list[RunRow]:
    """The runs that are unfinished or may still have a process."""
    with_process = select(task_instances.c.run).where(task_instances.c.attempt.is_not(None))
    unfinished = select(runs.c.id).where(runs.c.state.in_(_UNFINISHED))
    query = select(runs).where(runs.c.id.in_(unfinished.union(with_process))).order_by(runs.c.id)
    return list(connection.execute(query))


def run_by_pk(connection: Connection, run_pk: int) -> RunRow:
    return connection.execute(select(runs).where(runs.c.id == run_pk)).one()


def run_by_id(connection: Connection, dag_id: str, run_id: str) -> RunRow | None:
    return connection.execute(_BY_RUN_ID, {"dag_id": dag_id, "run_id": run_id}).first()


def run_by_date(
    connection: Connection, dag_id: str, date: datetime | None, owner: str | None = None
) -> RunRow | None:
    """The run with this logical date. Each `turbofan run` has the dates to itself."""
    if date is None:
        return None
    rows = connection.execute(_BY_DATE, {"dag_id": dag_id, "logical_date": date}).all()
    return next((row for row in rows if row.owner == owner), None)


def run_pks(connection: Connection, dag_id: str) -> Sequence[int]:
    return connection.execute(select(runs.c.id).where(runs.c.dag_id == dag_id)).scalars().all()


def has_served_run(connection: Connection, dag_id: str) -> bool:
    """Whether the DAG has a run that is not one of `turbofan run`."""
    served = exists().where(runs.c.dag_id == dag_id, runs.c.owner.is_(None))
    return bool(connection.scalar(select(served)))


def last_states(connection: Connection, dag_id: str, count: int) -> Sequence[str]:
    """The states of the served DAG's latest finished runs."""
    query = (
        select(runs.c.state)
        .where(runs.c.dag_id == dag_id, runs.c.owner.is_(None), runs.c.state.not_in(_UNFINISHED))
        .order_by(runs.c.run_after.desc())
        .limit(count)
    )
    return connection.execute(query).scalars().all()


def previous_run(connection: Connection, run: Run) -> RunRow | None:
    """The run that `depends_on_past` looks at."""
    if run.slot.logical_date is None:
        return None
    query = select(runs).where(
        runs.c.dag_id == run.dag_id,
        runs.c.logical_date < run.slot.logical_date,
        runs.c.triggered_by.is_distinct_from("test"),
    )
    if run.spec.schedule.catchup:
        query = query.where(runs.c.run_type != RunType.MANUAL.value)
    query = query.order_by(runs.c.logical_date.desc(), runs.c.id.desc()).limit(1)
    return connection.execute(query).first()


def has_task(connection: Connection, run_pk: int, task_id: str) -> bool:
    return bool(connection.execute(_HAS_TASK, {"run": run_pk, "task_id": task_id}).scalar())


def has_unsuccessful(connection: Connection, run_pk: int, task_id: str) -> bool:
    return bool(connection.execute(_IS_NOT_GOOD, {"run": run_pk, "task_id": task_id}).scalar())


def ran_before(connection: Connection, run: Run, task_id: str) -> bool:
    earlier = exists().where(
        runs.c.dag_id == run.dag_id,
        runs.c.logical_date < run.slot.logical_date,
        task_instances.c.run == runs.c.id,
        task_instances.c.task_id == task_id,
    )
    return bool(connection.execute(select(earlier)).scalar())


def to_run(row: RunRow, dag: Dag, version: Version, backfill: Backfill | None) -> Run:
    return Run(
        row.id,
        dag,
        row.run_id,
        RunType(row.run_type),
        version,
        RunSlot(row.run_after, row.logical_date, row.data_interval_start, row.data_interval_end),
        state=RunState(row.state),
        cause=row.cause,
        queued_at=row.queued_at,
        start_date=row.start_date,
        end_date=row.end_date,
        fresh_after=row.fresh_after,
        clear_number=row.clear_number,
        conf=row.conf,
        user=row.triggering_user,
        backfill=backfill,
        owner=row.owner,
        verdict=RunState(row.verdict) if row.verdict else None,
        alarms_checked_at=row.alarms_checked_at,
        cause_code=RunCause(row.cause_code) if row.cause_code else None,
    )


def census(
    connection: Connection, run_pk: int, apart: Collection[int]
) -> list[tuple[str, int, TaskState, bool, int]]:
    """For each task, state and `halted`, the first map index and a count.

    The indexes in `apart` count alone.
    """
    task_id, state, halted, index = task_instances.c["task_id", "state", "halted", "map_index"]
    counts = (
        select(task_id, func.min(index), state, halted, func.count())
        .where(task_instances.c.run == run_pk)
        .group_by(task_id, state, halted)
    )
    rows = [
        *connection.execute(counts.where(index.in_(apart)).group_by(index)),
        *connection.execute(counts.where(index.not_in(apart))),
    ]
    return [(name, first, TaskState(found), flag, n) for name, first, found, flag, n in rows]


def instances(
    connection: Connection, cipher: Cipher, run: Run
) -> Iterator[tuple[Instance, HeldSlots]]:
    """A run's task instances, each with the slots that it holds."""
    for row in connection.execute(_INSTANCES, {"run": run.id}).all():
        if (node := run.nodes.get(row.task_id)) is None:
            continue
        instance = Instance(
            node,
            row.map_index,
            row.max_tries,
            state=TaskState(row.state),
            cause=row.cause,
            halted=row.halted,
            try_number=row.try_number,
            try_open=row.try_open,
            scheduled_at=row.scheduled_at,
            queued_at=row.queued_at,
            start_date=row.start_date,
            end_date=row.end_date,
            due=row.due,
            fresh_after=row.fresh_after,
            attempt=row.attempt and msgspec.convert(row.attempt, Attempt),
            process=row.process and msgspec.convert(row.process, ProcessId),
            deferral=row.deferral
            and msgspec.json.decode(cipher.decrypt(row.deferral), type=Deferral),
            waited_for=row.waited_for and Blocker(row.waited_for),
            pauses=msgspec.convert(row.pauses, tuple[Pause, ...]) if row.pauses else (),
            reschedules=row.reschedules,
            first_poke_at=row.first_poke_at,
            output_length=row.output_length,
            skips=None if row.skips is None else frozenset(row.skips),
            map_label=row.rendered_map_index,
        )
        held = {name: (pool, slots) for name, (pool, slots) in (row.further_slots or {}).items()}
        if row.slots_held:
            held[node.vertex.spec.pool] = row.pool, row.slots_held
        yield instance, held
