"""The scheduler's writes about DAGs, their versions, their files and their bundles."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, select

from turbofan.core.spec import DagSource, DagSpec, RunSlot, ScheduleSpec
from turbofan.protocol.dags import Problem
from turbofan.store import batch
from turbofan.store.dags.specs import load_spec
from turbofan.store.database import insert, upsert
from turbofan.store.tables.dags import (
    bundles,
    dag_favorites,
    dag_links,
    dag_pools,
    dag_tags,
    dag_versions,
    dags,
    import_errors,
)
from turbofan.store.tables.runs import backfills


def all_dags(connection: Connection) -> Sequence[Row[Any]]:
    return connection.execute(select(dags)).all()


def find_dag(connection: Connection, dag_id: str) -> Row[Any] | None:
    return connection.execute(select(dags).where(dags.c.dag_id == dag_id)).first()


def ensure_dag(connection: Connection, dag_id: str) -> None:
    statement = insert(connection, dags).values(dag_id=dag_id, is_stale=True)
    connection.execute(statement.on_conflict_do_nothing())


def update_dag(connection: Connection, dag_id: str, **values: Any) -> None:
    batch.update(connection, dags, [{"dag_id": dag_id, **values}])


def set_next_slot(connection: Connection, dag_id: str, slot: RunSlot | None) -> None:
    values = {f"next_{name}": slot and getattr(slot, name) for name in RunSlot.__struct_fields__}
    update_dag(connection, dag_id, **values)


def skips_backlog(connection: Connection, spec: DagSpec) -> bool:
    """A DAG that was served without catch-up must not start one because its dialect has changed."""
    row = find_dag(connection, spec.dag_id)
    if row is None or row.version_id is None or row.is_paused is None or not spec.schedule.catchup:
        return False
    if row.skips_backlog or row.dialect == spec.dialect:
        return bool(row.skips_backlog)
    before = load_spec(connection, row.version_id).schedule
    return spec.schedule.is_timed and not (before.is_timed and before.catchup)


def schedule_in_force(connection: Connection, spec: DagSpec) -> ScheduleSpec:
    """The schedule that gives the DAG's next run."""
    skips = skips_backlog(connection, spec)
    return msgspec.structs.replace(spec.schedule, catchup=False) if skips else spec.schedule


def describe_dag(connection: Connection, spec: DagSpec, version_id: int, source: DagSource) -> None:
    update_dag(
        connection,
        spec.dag_id,
        version_id=version_id,
        source=source,
        bundle_name=source.bundle_name,
        file=source.file,
        display_name=spec.display_name,
        description=spec.description,
        owners=", ".join(spec.owners),
        timetable_summary=spec.schedule.summary,
        timetable_description=spec.schedule.description,
        max_active_runs=spec.max_active_runs,
        dialect=spec.dialect,
    )
    connection.execute(dag_tags.delete().where(dag_tags.c.dag_id == spec.dag_id))
    if tags := [{"dag_id": spec.dag_id, "tag": tag} for tag in set(spec.tags)]:
        connection.execute(dag_tags.insert(), tags)
    connection.execute(dag_links.delete().where(dag_links.c.dag_id == spec.dag_id))
    if links := [{"kind": link.kind, "other_dag_id": link.dag_id} for link in spec.links]:
        connection.execute(dag_links.insert().values(dag_id=spec.dag_id), links)


def set_pools_named(connection: Connection, dag_id: str, widest: dict[str, int]) -> None:
    connection.execute(dag_pools.delete().where(dag_pools.c.dag_id == dag_id))
    rows = [{"dag_id": dag_id, "pool": pool, "max_slots": n} for pool, n in widest.items()]
    upsert(connection, dag_pools, rows)


def pools_named(connection: Connection) -> Sequence[str]:
    return connection.execute(select(dag_pools.c.pool).distinct()).scalars().all()


def store_version(
    connection: Connection,
    spec: DagSpec,
    code: str,
    digest: str,
    source: DagSource,
    now: datetime,
    current_id: int | None,
) -> int:
    """Returns the id of the DAG's current or newest version if that is alike, else of a new one."""
    of_dag = select(dag_versions.c.id, dag_versions.c.number, dag_versions.c.digest).where(
        dag_versions.c.dag_id == spec.dag_id
    )
    current = connection.execute(of_dag.where(dag_versions.c.id == current_id)).first()
    newest = connection.execute(of_dag.order_by(dag_versions.c.number.desc()).limit(1)).first()
    encoded = msgspec.json.encode(spec).decode()
    for known in (current, newest):
        if known and known.digest == digest:
            # Dates such as `days_ago(1)` move without making a version.
            moved = (dag_versions.c.id == known.id) & (dag_versions.c.spec != encoded)
            connection.execute(dag_versions.update().where(moved).values(spec=encoded))
            return int(known.id)
    row = {
        "dag_id": spec.dag_id,
        "number": newest.number + 1 if newest else 1,
        "digest": digest,
        "spec": encoded,
        "code": code,
        "source": source,
        "created_at": now,
    }
    return int(connection.execute(dag_versions.insert().returning(dag_versions.c.id), row).one()[0])


def code_of(connection: Connection, version_id: int) -> str:
    query = select(dag_versions.c.code).where(dag_versions.c.id == version_id)
    return str(connection.execute(query).scalar_one())


def delete_dag(connection: Connection, dag_id: str) -> None:
    for table in (dag_favorites, dag_tags, dag_links, dag_pools, dag_versions, backfills, dags):
        connection.execute(table.delete().where(table.c.dag_id == dag_id))


def set_problems(
    connection: Connection, bundle: str, file: str, problems: Sequence[Problem], now: datetime
) -> None:
    if not problems:
        of_file = (import_errors.c.bundle_name == bundle) & (import_errors.c.file == file)
        connection.execute(import_errors.delete().where(of_file))
        return
    found = {"problems": problems, "found_at": now}
    statement = insert(connection, import_errors).values(bundle_name=bundle, file=file, **found)
    connection.execute(
        statement.on_conflict_do_update(index_elements=["bundle_name", "file"], set_=found)
    )


def files_with_problems(connection: Connection) -> list[tuple[str, str]]:
    query = select(import_errors.c.bundle_name, import_errors.c.file)
    return [(bundle, file) for bundle, file in connection.execute(query)]


def put_bundle(
    connection: Connection, name: str, version: str | None, error: str | None, now: datetime
) -> None:
    row: dict[str, Any] = {"name": name, "error": error, "refreshed_at": now}
    upsert(connection, bundles, [row if error and not version else row | {"version": version}])


def keep_bundles(connection: Connection, names: Sequence[str]) -> None:
    connection.execute(bundles.delete().where(bundles.c.name.not_in(names)))
