"""Asset events, and the DAGs that wait for them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, and_, bindparam, func, literal, or_, select

from turbofan.core.spec import AssetCondition
from turbofan.protocol.work import InstanceKey
from turbofan.store.assets.assets import NAMES_ASSET, Asset, ensure_alias
from turbofan.store.database import insert, upsert
from turbofan.store.tables.assets import (
    alias_members,
    asset_aliases,
    asset_consumers,
    asset_events,
    asset_queue,
    asset_uses,
    assets,
    consumed_events,
    event_aliases,
)
from turbofan.store.tables.dags import dags
from turbofan.store.tables.runs import runs
from turbofan.store.tasks.history import RUN_COLUMNS, RunFacts


class Consumer(Struct, frozen=True):
    run: RunFacts
    triggering: bool
    """The event is the last one that the run consumed."""

    def reference(self) -> dict[str, Any]:
        """Airflow's `DagRunAssetReference`, which needs a start date even for a queued run."""
        run = self.run
        return {
            "dag_id": run.dag_id,
            "run_id": run.run_id,
            "state": run.state,
            "logical_date": run.logical_date,
            "start_date": run.start_date or run.run_after,
            "end_date": run.end_date,
            "data_interval_start": run.data_interval_start,
            "data_interval_end": run.data_interval_end,
            "partition_key": None,
        }


class Event(Struct, frozen=True):
    id: int
    extra: dict[str, Any]
    source_dag_id: str | None
    source_run_id: str | None
    source_task_id: str | None
    source_map_index: int
    timestamp: datetime
    asset: Asset
    aliases: list[str]
    consumers: list[Consumer]

    def facts(self) -> dict[str, Any]:
        """The fields that all of Airflow's forms of an event share."""
        return {name: getattr(self, name) for name in _OWN_FIELDS if name != "id"}


class Waiting(Struct, frozen=True):
    condition: AssetCondition
    updated: dict[int, datetime]
    """When each queued asset was last updated, by its id."""


_OWN_FIELDS = Event.__struct_fields__[:-3]
_SCHEDULES = asset_uses.c.role == "schedule"


def set_consumer(
    connection: Connection, dag_id: str, condition: AssetCondition, catchup: bool
) -> None:
    """Without `catchup`, a new consumer's first run gets no event from before now."""
    latest = 0 if catchup else connection.scalar(select(func.max(asset_events.c.id))) or 0
    connection.execute(
        insert(connection, asset_consumers)
        .values(dag_id=dag_id, condition=condition, consumed_to=latest)
        .on_conflict_do_update(
            index_elements=[asset_consumers.c.dag_id], set_={"condition": condition}
        )
    )


def suspend_consumer(connection: Connection, dag_id: str) -> None:
    own = asset_consumers.c.dag_id == dag_id
    connection.execute(asset_consumers.update().where(own).values(condition=None))


def drop_consumer(connection: Connection, dag_id: str) -> None:
    connection.execute(asset_consumers.delete().where(asset_consumers.c.dag_id == dag_id))
    dequeue(connection, dag_id=dag_id)


def add(
    connection: Connection,
    asset: Asset,
    extra: dict[str, Any],
    source: InstanceKey | None,
    aliases: Collection[str],
    now: datetime,
) -> int:
    row = {"asset_id": asset.id, "extra": extra, "timestamp": now, "source_map_index": -1}
    if source is not None:
        row |= {f"source_{name}": value for name, value in msgspec.structs.asdict(source).items()}
    event_id: int = connection.execute(
        asset_events.insert().returning(asset_events.c.id), row
    ).scalar_one()
    for alias in aliases:
        alias_id = ensure_alias(connection, alias)
        member = insert(connection, alias_members).values(alias_id=alias_id, asset_id=asset.id)
        connection.execute(member.on_conflict_do_nothing())
        connection.execute(event_aliases.insert().values(alias_id=alias_id, event_id=event_id))
    return event_id


def enqueue(
    connection: Connection, asset: Asset, aliases: Collection[str], now: datetime
) -> list[str]:
    """Note an update for the unpaused DAGs that it schedules, and name them."""
    through_alias = and_(asset_uses.c.kind == "alias", asset_uses.c.name.in_(aliases))
    query = (
        select(asset_uses.c.dag_id)
        .join(dags, dags.c.dag_id == asset_uses.c.dag_id)
        .join(assets, and_(assets.c.id == asset.id, or_(NAMES_ASSET, through_alias)))
        .where(_SCHEDULES, ~dags.c.is_paused)
    )
    dag_ids = sorted(set(connection.scalars(query)))
    rows = [{"dag_id": dag_id, "asset_id": asset.id, "created_at": now} for dag_id in dag_ids]
    upsert(connection, asset_queue, rows)
    return dag_ids


def dequeue(
    connection: Connection,
    dag_id: str | None = None,
    asset_id: int | None = None,
    before: datetime | None = None,
) -> int:
    statement = asset_queue.delete()
    if dag_id is not None:
        statement = statement.where(asset_queue.c.dag_id == dag_id)
    if asset_id is not None:
        statement = statement.where(asset_queue.c.asset_id == asset_id)
    if before is not None:
        statement = statement.where(asset_queue.c.created_at < before)
    return connection.execute(statement).rowcount


_WAITING = (
    select(asset_consumers.c.condition, asset_queue.c.asset_id, asset_queue.c.created_at)
    .join(asset_queue, asset_queue.c.dag_id == asset_consumers.c.dag_id)
    .join(dags, dags.c.dag_id == asset_consumers.c.dag_id)
    .where(
        asset_consumers.c.dag_id == bindparam("dag_id"),
        asset_consumers.c.condition.is_not(None),
        ~dags.c.is_paused,
    )
)


def waiting(connection: Connection, dag_id: str) -> Waiting | None:
    """What a served, unpaused DAG has queued, if anything."""
    rows = connection.execute(_WAITING, {"dag_id": dag_id}).all()
    if not rows:
        return None
    condition = msgspec.convert(rows[0].condition, AssetCondition)
    return Waiting(condition, {row.asset_id: row.created_at for row in rows})


def consume(connection: Connection, dag_id: str, run_pk: int) -> None:
    """Give a new run the events of its DAG's assets that no earlier run has had."""
    own = (asset_uses.c.dag_id == dag_id, _SCHEDULES)
    consumer = asset_consumers.c.dag_id == dag_id
    floor = connection.execute(select(asset_consumers.c.consumed_to).where(consumer)).scalar_one()
    direct = select(literal(run_pk), asset_events.c.id).where(
        asset_events.c.id > floor,
        asset_events.c.asset_id.in_(select(assets.c.id).join(asset_uses, NAMES_ASSET).where(*own)),
    )
    alias_names = select(asset_uses.c.name).where(*own, asset_uses.c.kind == "alias")
    aliased = (
        select(literal(run_pk), event_aliases.c.event_id)
        .join(asset_aliases)
        .where(event_aliases.c.event_id > floor, asset_aliases.c.name.in_(alias_names))
    )
    connection.execute(
        consumed_events.insert().from_select(["run", "event_id"], direct.union(aliased))
    )
    latest = select(func.coalesce(func.max(asset_events.c.id), floor)).scalar_subquery()
    connection.execute(asset_consumers.update().where(consumer).values(consumed_to=latest))
    dequeue(connection, dag_id=dag_id)


_ANY_CONSUMED = select(consumed_events.c.run).where(consumed_events.c.run == bindparam("run"))


def consumed_by(connection: Connection, run_pk: int) -> list[Event]:
    if connection.execute(_ANY_CONSUMED, {"run": run_pk}).first() is None:
        return []
    own = select(consumed_events.c.event_id).where(consumed_events.c.run == run_pk)
    return read(connection, [asset_events.c.id.in_(own)])


def history(
    connection: Connection,
    of: Asset | str,
    after: datetime | None,
    before: datetime | None,
    ascending: bool,
    limit: int | None,
) -> list[Event]:
    """The events of an asset, or of the alias of this name."""
    if isinstance(of, Asset):
        where = [asset_events.c.asset_id == of.id]
    else:
        own = select(event_aliases.c.event_id).join(asset_aliases).where(asset_aliases.c.name == of)
        where = [asset_events.c.id.in_(own)]
    if after:
        where.append(asset_events.c.timestamp >= after)
    if before:
        where.append(asset_events.c.timestamp <= before)
    order = asset_events.c.id.asc() if ascending else asset_events.c.id.desc()
    return read(connection, where, [order], limit)


def read(
    connection: Connection,
    where: Sequence[ColumnElement[bool]],
    order_by: Sequence[ColumnElement[Any]] = (),
    limit: int | None = None,
    offset: int = 0,
) -> list[Event]:
    """Events with their assets, aliases and runs, in three queries however many there are."""
    query = (
        select(*asset_events.c[_OWN_FIELDS], assets)
        .join_from(asset_events, assets)
        .where(*where)
        .order_by(*order_by, asset_events.c.id)
        .limit(limit)
        .offset(offset)
    )
    ids = query.with_only_columns(asset_events.c.id).correlate(None)

    aliases = defaultdict(list)
    named = select(event_aliases.c.event_id, asset_aliases.c.name).join(asset_aliases)
    for event_id, name in connection.execute(named.where(event_aliases.c.event_id.in_(ids))):
        aliases[event_id].append(name)

    consumers = defaultdict(list)
    other = consumed_events.alias()
    last = select(func.max(other.c.event_id)).where(other.c.run == runs.c.id).scalar_subquery()
    taken = select(consumed_events.c.event_id, last, *RUN_COLUMNS).join_from(consumed_events, runs)
    for event_id, last_id, *run in connection.execute(
        taken.where(consumed_events.c.event_id.in_(ids)).order_by(runs.c.id)
    ):
        consumers[event_id].append(Consumer(RunFacts(*run), event_id == last_id))

    width = len(_OWN_FIELDS)
    return [
        Event(
            **dict(zip(_OWN_FIELDS, row, strict=False)),
            asset=Asset(*row[width:]),
            aliases=sorted(aliases[row[0]]),
            consumers=consumers[row[0]],
        )
        for row in connection.execute(query)
    ]
