"""Creating runs."""

import re
import secrets
import shlex
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from turbofan.core import runs
from turbofan.core.model import UNMAPPED, Backfill, Run, Version
from turbofan.core.spec import DagSpec, RunSlot
from turbofan.core.states import RunType
from turbofan.core.why import unfit_text
from turbofan.errors import Conflict, Invalid, NotFound
from turbofan.protocol.commands import TriggerRun
from turbofan.protocol.work import ManualSlot
from turbofan.scheduler.handlers import handles
from turbofan.scheduler.runs import params
from turbofan.scheduler.runs.timetables import Timetables
from turbofan.scheduler.runs.versions import Versions
from turbofan.scheduler.sdk.registry import Caller
from turbofan.scheduler.transaction import Transaction
from turbofan.store.runs import state_reads, state_writes

MAX_RUN_ID = 250
RUN_ID_PATTERN = "^[A-Za-z0-9_.~:+-]+$"
_RESERVED = (RunType.SCHEDULED, RunType.BACKFILL, RunType.ASSET_TRIGGERED)


def create_run(
    tx: Transaction,
    dag_id: str,
    *,
    run_type: RunType,
    slot: RunSlot,
    triggered_by: str,
    conf: dict[str, Any] | None = None,
    user: str | None = None,
    backfill: Backfill | None = None,
    run_id: str | None = None,
) -> Run:
    """Queue a run of a served DAG."""
    dag = tx.engine.dag(dag_id)
    assert dag.latest
    run_id = run_id or free_id(tx, dag_id, run_id_for(dag.latest.graph.spec, run_type, slot))
    run = Run(0, dag, run_id, run_type, dag.latest, slot, conf=conf or {}, user=user)
    run.backfill = backfill
    return _add(tx, run, triggered_by=triggered_by)


@handles(TriggerRun, reads_runs=False)
def trigger_run(
    tx: Transaction,
    command: TriggerRun,
    parent: Caller | None = None,
    *,
    versions: Versions,
    timetables: Timetables,
) -> str:
    """`parent` is the task that triggers the run, if one does."""
    dag_id = command.dag_id
    version, owner = versions.find(tx, dag_id, parent.run.owner if parent else tx.actor)
    if command.only_task:
        version = _narrowed(version, command.only_task, command.only_map_index)
    spec = version.graph.spec
    if spec.dialect == 2 and command.logical_date is None:
        command = replace(command, logical_date=_date_of_now(tx, command, owner))
    _check(tx, command, spec)
    if owner and not parent:
        _check_pools(tx, spec)

    slot = _slot(tx, timetables, command, spec, owner)
    run_id = command.run_id or run_id_for(spec, command.run_type, slot)
    is_new = not command.run_id and _is_named_by_chance(command.run_type, slot)
    existing = None if is_new else state_reads.run_by_id(tx.connection, dag_id, run_id)
    if existing and parent and existing.triggering_attempt == parent.attempt_id:
        return run_id
    if existing and not command.run_id:
        run_id, existing = _with_suffix(run_id), None
    if existing:
        raise Conflict(
            f"DAG '{dag_id}' already has a run '{run_id}'. Clear it, or use another id.",
            field="run_id",
        )
    if twin := state_reads.run_by_date(tx.connection, dag_id, slot.logical_date, owner):
        raise Conflict(
            f"DAG '{dag_id}' already has a run for {twin.logical_date.isoformat()}: "
            f"'{twin.run_id}'. Clear it, or use another logical date.",
            field="logical_date",
        )

    run = Run(0, tx.engine.dag(dag_id), run_id, command.run_type, version, slot)
    run.conf, run.user, run.owner = command.conf, command.user, owner
    run.fresh_after = command.fresh_after
    _add(
        tx,
        run,
        command.only_map_index if command.only_task else UNMAPPED,
        note=command.note,
        triggered_by=command.triggered_by,
        triggering_attempt=parent.attempt_id if parent else None,
        only_task=command.only_task,
    )
    source = command.xcoms_from and state_reads.run_by_id(tx.connection, dag_id, command.xcoms_from)
    if source and command.only_task:
        state_writes.copy_xcoms(tx.connection, source.id, run.id, but_of=command.only_task)
    return run_id


def run_id_for(spec: DagSpec, run_type: RunType, slot: RunSlot) -> str:
    prefix: str = RunType.MANUAL if run_type is RunType.OPERATOR_TRIGGERED else run_type
    if spec.dialect == 2 and slot.logical_date:
        prefix = "dataset_triggered" if run_type is RunType.ASSET_TRIGGERED else prefix
        return f"{prefix}__{slot.logical_date.isoformat()}"
    run_id = f"{prefix}__{slot.run_after.isoformat()}"
    return _with_suffix(run_id) if _is_named_by_chance(run_type, slot) else run_id


def _is_named_by_chance(run_type: RunType, slot: RunSlot) -> bool:
    return slot.logical_date is None and run_type is not RunType.SCHEDULED


def free_id(tx: Transaction, dag_id: str, run_id: str) -> str:
    """Airflow 2 and 3 name a run after different dates, so a neighbouring run may have this id."""
    return _with_suffix(run_id) if state_reads.run_by_id(tx.connection, dag_id, run_id) else run_id


def exists(tx: Transaction, dag_id: str, slot: RunSlot, run_id: str) -> bool:
    """A run is known by its logical date, and by its id only if it has no date."""
    if slot.logical_date:
        return bool(state_reads.run_by_date(tx.connection, dag_id, slot.logical_date))
    return bool(state_reads.run_by_id(tx.connection, dag_id, run_id))


def _with_suffix(run_id: str) -> str:
    return f"{run_id}_{secrets.token_hex(4)}"


def check_run_type(spec: DagSpec, run_type: RunType) -> None:
    if spec.allowed_run_types is not None and run_type not in spec.allowed_run_types:
        raise Invalid(f"DAG '{spec.dag_id}' does not have '{run_type}' in its allowed_run_types.")


def free_date(tx: Transaction, dag_id: str, date: datetime, owner: str | None = None) -> datetime:
    """In dialect 2 each run has a logical date of its own, though several may be made at once."""
    while state_reads.run_by_date(tx.connection, dag_id, date, owner):
        date += timedelta(microseconds=1)
    return date


def _date_of_now(tx: Transaction, command: TriggerRun, owner: str | None) -> datetime:
    # A message that waited for a timetable is handled again, and must keep the date it asked about.
    asked = (
        [each.logical_date for each in tx.envelope.plans if isinstance(each, ManualSlot)]
        if tx.envelope
        else []
    )
    return free_date(tx, command.dag_id, max(asked, default=command.run_after or tx.now), owner)


def _narrowed(version: Version, task_id: str, map_index: int) -> Version:
    vertex = version.graph.tasks.get(task_id)
    if vertex is None:
        raise NotFound(f"DAG '{version.graph.spec.dag_id}' has no task '{task_id}'.")
    if vertex.spec.length is not None and map_index < 0:
        raise Invalid(f"Task '{task_id}' is mapped. Choose an instance with --map-index.")
    if vertex.spec.length is None and map_index != UNMAPPED:
        raise Invalid(f"Task '{task_id}' is not mapped. Leave out --map-index.")
    return Version(version.id, version.graph.alone(task_id), version.source)


def _add(tx: Transaction, run: Run, map_index: int = UNMAPPED, **columns: Any) -> Run:
    run.id = state_writes.insert_run(tx.connection, run, tx.now, tx.revision, **columns)
    tx.engine.add_run(run, map_index)
    return run


def _check(tx: Transaction, command: TriggerRun, spec: DagSpec) -> None:
    check_run_type(spec, command.run_type)
    params.check(tx.settings, spec, command.conf)
    if command.run_id is not None:
        _check_run_id(tx, command.run_id, command.run_type)
    dates = (command.logical_date, command.run_after, *(command.data_interval or ()))
    if any(date and date.tzinfo is None for date in dates):
        raise Invalid("A run's dates need a time zone, as in 2026-01-01T00:00:00+00:00.")
    if command.data_interval and command.data_interval[0] > command.data_interval[1]:
        raise Invalid("The data interval ends before it starts.")
    date = command.logical_date
    if (
        date
        and spec.tasks
        and not any(runs.is_in_dates(t, command.run_type, date) for t in spec.tasks)
    ):
        raise Invalid(
            f"No task of DAG '{spec.dag_id}' would run, because the logical date "
            f"{date.isoformat()} is before its start_date or after its end_date. "
            f"Give another logical date{'' if spec.dialect == 2 else ', or none'}.",
            field="logical_date",
        )


def _check_run_id(tx: Transaction, run_id: str, run_type: RunType) -> None:
    pattern = tx.settings.airflow.get("scheduler", "allowed_run_id_pattern", RUN_ID_PATTERN)
    is_usual = re.fullmatch(RUN_ID_PATTERN, run_id) or (pattern and re.match(pattern, run_id))
    if len(run_id) > MAX_RUN_ID or ".." in run_id or not run_id.isprintable() or not is_usual:
        raise Invalid(
            f"The run id {run_id[:MAX_RUN_ID]!r} must match {pattern or RUN_ID_PATTERN}, "
            f"have at most {MAX_RUN_ID} characters, and hold no '..'.",
            field="run_id",
        )
    reserved = next((kind for kind in _RESERVED if run_id.startswith(f"{kind}__")), None)
    if reserved and reserved is not run_type:
        raise Invalid(
            f"Run ids that start with '{reserved}__' are kept for {reserved} runs.", field="run_id"
        )


def _check_pools(tx: Transaction, spec: DagSpec) -> None:
    """Under a server a task waits for its pool to be fixed. A command would only seem to hang."""
    needs = [(task, *need) for task in spec.tasks for need in task.all_needs()]
    for task, name, slots in sorted(needs, key=lambda need: -need[2]):
        pool = tx.engine.pool(name)
        if not pool.exists or slots > pool.size:
            option = shlex.quote(f"{name}={slots}")
            raise Invalid(
                f"Task '{task.task_id}' {unfit_text(pool, slots)}, "
                f"or add --pool {option} to `turbofan run`."
            )


def _slot(
    tx: Transaction, timetables: Timetables, command: TriggerRun, spec: DagSpec, owner: str | None
) -> RunSlot:
    date = command.logical_date
    interval: tuple[datetime | None, datetime | None] = command.data_interval or (date, date)
    if date and not command.data_interval and spec.schedule.has_intervals:
        (inferred,) = timetables.slots_for_message(tx, spec.schedule, ManualSlot(date), owner)
        interval = inferred.data_interval_start, inferred.data_interval_end
    return RunSlot(command.run_after or tx.now, date, *interval)
