"""The scheduler's reads and writes of backfills, and of history from another engine."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, exists, func, select

from turbofan.core.spec import DEFAULT_POOL
from turbofan.core.states import FINISHED, RUN_FINISHED, TaskState
from turbofan.protocol.commands import CreateBackfill, PastRun
from turbofan.store.tables.runs import backfills, runs, task_instances


def find(connection: Connection, backfill_id: int) -> Row[Any] | None:
    return connection.execute(select(backfills).where(backfills.c.id == backfill_id)).first()


def unfinished(connection: Connection, dag_id: str) -> Sequence[int]:
    query = select(backfills.c.id).where(
        backfills.c.dag_id == dag_id, backfills.c.completed_at.is_(None)
    )
    return connection.execute(query).scalars().all()


def create(connection: Connection, command: CreateBackfill, now: datetime) -> int:
    row = {c.name: getattr(command, c.name) for c in backfills.c if hasattr(command, c.name)}
    row |= {"is_paused": False, "created_at": now, "updated_at": now}
    return int(connection.execute(backfills.insert().returning(backfills.c.id), row).one()[0])


def update(connection: Connection, backfill_id: int, now: datetime, **values: Any) -> None:
    statement = backfills.update().where(backfills.c.id == backfill_id)
    connection.execute(statement, {"updated_at": now, **values})


def complete_if_done(connection: Connection, backfill_id: int, now: datetime) -> None:
    has_work = exists().where(runs.c.backfill_id == backfill_id, runs.c.state.not_in(RUN_FINISHED))
    is_open = backfills.c.completed_at.is_(None)
    statement = backfills.update().where(backfills.c.id == backfill_id, is_open, ~has_work)
    connection.execute(statement.values(completed_at=now, updated_at=now, is_paused=False))


def first_date(connection: Connection, backfill_id: int) -> datetime | None:
    query = select(func.min(runs.c.logical_date)).where(runs.c.backfill_id == backfill_id)
    return connection.execute(query).scalar()


def import_run(
    connection: Connection, dag_id: str, run: PastRun, now: datetime, revision: int
) -> None:
    common = {"cause": "imported", "updated_at": now}
    row = {
        "dag_id": dag_id,
        "run_id": run.run_id,
        "run_type": run.run_type.value,
        "state": run.state,
        **msgspec.structs.asdict(run.slot),
        "start_date": run.start_date,
        "end_date": run.end_date,
        "clear_number": 0,
        "conf": run.conf,
        "revision": revision,
    }
    run_pk = connection.execute(runs.insert().returning(runs.c.id), row | common).scalar_one()
    blank = {
        **dict.fromkeys(("try_number", "max_tries", "slots_held", "reschedules"), 0),
        "operator": "",
        "pool": DEFAULT_POOL,
        "pool_slots": 1,
        "priority": 1,
        "queue": "default",
        "try_open": False,
        "run": run_pk,
    }
    instances = [
        {"task_id": task_id, "map_index": index, "state": _at_rest(state).value, **blank, **common}
        for task_id, index, state in run.tasks
    ]
    if instances:
        connection.execute(task_instances.insert(), instances)


def _at_rest(state: TaskState) -> TaskState:
    """What was under way in the other engine has no process, trigger or timer here."""
    return state if state in FINISHED else TaskState.NONE
