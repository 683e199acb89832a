"""Writing what the core changed."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, and_, bindparam, literal, select

from turbofan.core.effects import Effects, EndedTry
from turbofan.core.model import Instance, Run
from turbofan.protocol.work import Startup
from turbofan.store import batch
from turbofan.store.cipher import Cipher
from turbofan.store.database import insert
from turbofan.store.tables.runs import runs, task_instances, tries
from turbofan.store.tables.taskdata import xcom_parts, xcoms

Key = tuple[int, str, int]


def _at_instance(table: Table) -> ColumnElement[bool]:
    return and_(*(table.c[name] == bindparam(f"at_{name}") for name in _KEY))


def _key_params(key: Key) -> dict[str, Any]:
    return {"at_run": key[0], "at_task_id": key[1], "at_map_index": key[2]}


_KEY = ("run", "task_id", "map_index")
_UPDATE_INSTANCE = task_instances.update().where(_at_instance(task_instances))
_INSERT_RUN = runs.insert().returning(runs.c.id)
_DELETE_INSTANCE = task_instances.delete().where(_at_instance(task_instances))
_DELETE_XCOMS = [table.delete().where(_at_instance(table)) for table in (xcoms, xcom_parts)]


def write_effects(
    connection: Connection, cipher: Cipher, effects: Effects, now: datetime, revision: int
) -> None:
    if effects.ended_tries:
        _archive(connection, effects.ended_tries)
    if effects.dropped:
        connection.execute(_DELETE_INSTANCE, [_key_params(i.key) for i in effects.dropped])
    rows = (_instance_row(instance, cipher, now) for instance in effects.instances)
    batch.upsert(connection, task_instances, rows)
    batch.update(
        connection, runs, ({"id": r.id} | _run_row(r, now, revision) for r in effects.runs)
    )
    touched = {instance.run for instance in effects.instances}.difference(effects.runs)
    mark_changed(connection, [run.id for run in touched], revision)


def mark_changed(connection: Connection, run_pks: Collection[int], revision: int) -> None:
    batch.update(connection, runs, ({"id": pk, "revision": revision} for pk in run_pks))


def insert_run(connection: Connection, run: Run, now: datetime, revision: int, **more: Any) -> int:
    """Store a new run and return its id. `more` has the columns that the core does not keep."""
    row = {"dag_id": run.dag_id, "run_id": run.run_id, **_run_row(run, now, revision), **more}
    pk: int = connection.execute(_INSERT_RUN, row).scalar_one()
    return pk


def update_run(connection: Connection, run_pk: int, **values: Any) -> None:
    batch.update(connection, runs, [{"id": run_pk, **values}])


def update_instance(connection: Connection, key: Key, **values: Any) -> bool:
    """Set columns that the core does not keep. Returns whether the task instance exists."""
    return bool(connection.execute(_UPDATE_INSTANCE, _key_params(key) | values).rowcount)


def put_startup(connection: Connection, key: Key, startup: Startup) -> None:
    row = {"run": key[0], "task_id": key[1], "map_index": key[2], "startup": startup}
    batch.update(connection, task_instances, [row])


def delete_xcoms(connection: Connection, keys: Iterable[Key]) -> None:
    rows = [_key_params(key) for key in keys]
    for statement in _DELETE_XCOMS:
        connection.execute(statement, rows)


def copy_xcoms(connection: Connection, source_pk: int, target_pk: int, *, but_of: str) -> None:
    for table in (xcoms, xcom_parts):
        values = [literal(target_pk, c.type) if c.name == "run" else c for c in table.c]
        rows = select(*values).where(table.c.run == source_pk, table.c.task_id != but_of)
        connection.execute(table.insert().from_select(list(table.c), rows))


def delete_runs(connection: Connection, run_pks: Iterable[int]) -> None:
    if rows := [{"at_id": pk} for pk in run_pks]:
        connection.execute(runs.delete().where(runs.c.id == bindparam("at_id")), rows)


def _archive(connection: Connection, ended: list[EndedTry]) -> None:
    given = ("try_number", "state", "cause", "start_date", "end_date")
    values = [
        bindparam(f"as_{c.name}", type_=c.type) if c.name in given else task_instances.c[c.name]
        for c in tries.c
    ]
    statement = (
        insert(connection, tries)
        .from_select(list(tries.c), select(*values).where(_at_instance(task_instances)))
        .on_conflict_do_nothing()
    )
    rows = [
        _key_params(each.instance.key) | {f"as_{name}": getattr(each, name) for name in given}
        for each in ended
    ]
    connection.execute(statement, rows)


def _run_row(run: Run, now: datetime, revision: int) -> dict[str, Any]:
    return {
        "run_type": run.run_type.value,
        "state": run.state.value,
        "cause": run.cause,
        "version_id": run.version.id,
        "source": run.version.source,
        **msgspec.structs.asdict(run.slot),
        "queued_at": run.queued_at,
        "start_date": run.start_date,
        "end_date": run.end_date,
        "fresh_after": run.fresh_after,
        "clear_number": run.clear_number,
        "conf": run.conf,
        "triggering_user": run.user,
        "backfill_id": run.backfill.id if run.backfill else None,
        "owner": run.owner,
        "verdict": run.verdict.value if run.verdict else None,
        "alarms_checked_at": run.alarms_checked_at,
        "cause_code": run.cause_code.value if run.cause_code else None,
        "updated_at": now,
        "revision": revision,
    }


def _instance_row(instance: Instance, cipher: Cipher, now: datetime) -> dict[str, Any]:
    task, deferral = instance.spec, instance.deferral
    held = {name: (pool.name, slots) for name, (pool, slots) in instance.holdings.items()}
    pool, slots = held.pop(task.pool, (task.pool, 0))
    return {
        "run": instance.run.id,
        "task_id": task.task_id,
        "map_index": instance.map_index,
        "try_number": instance.try_number,
        "state": instance.state.value,
        "cause": instance.cause,
        "max_tries": instance.max_tries,
        "operator": task.operator,
        "pool": pool,
        "pool_slots": task.pool_slots,
        "priority": task.priority,
        "queue": task.queue,
        "scheduled_at": instance.scheduled_at,
        "queued_at": instance.queued_at,
        "start_date": instance.start_date,
        "end_date": instance.end_date,
        "process": instance.process,
        "rendered_map_index": instance.map_label,
        "updated_at": now,
        "try_open": instance.try_open,
        "due": instance.due,
        "fresh_after": instance.fresh_after,
        "attempt": instance.attempt,
        "slots_held": slots,
        "further_slots": held or None,
        "deferral": cipher.encrypt(msgspec.json.encode(deferral).decode()) if deferral else None,
        "waited_for": instance.waited_for.value if instance.waited_for else None,
        "pauses": instance.pauses or None,
        "reschedules": instance.reschedules,
        "first_poke_at": instance.first_poke_at,
        "output_length": instance.output_length,
        "skips": instance.skips,
        "halted": instance.halted,
    }
