"""Assets, their aliases and their events."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Depends
from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from turbofan.api.bodies import Body, Integer, Moment, NoPartition, NoTeam, ZonedMoment
from turbofan.api.context import Api, Asker
from turbofan.api.routes.runs import Trigger, show_run
from turbofan.api.routing import RUN, V2, Document, Router
from turbofan.api.search import (
    Filter,
    Query,
    Search,
    Text,
    left_to_route,
    patterns,
    ranges,
    sortable,
)
from turbofan.core.states import RunType
from turbofan.errors import NotFound
from turbofan.masking.masker import Masker
from turbofan.operations import runs
from turbofan.operations.actor import Actor
from turbofan.operations.assets import producer_of
from turbofan.operations.backend import Backend
from turbofan.operations.masking import masker_of
from turbofan.operations.written_masks import refuse_in_data
from turbofan.protocol.taskdata import CreateAssetEvent, DropQueuedEvents
from turbofan.store.assets.events import Event, consumed_by
from turbofan.store.assets.watchers import WATCHERS
from turbofan.store.queries.assets import (
    ALIASES,
    ASSETS,
    EVENTS,
    MEMBERSHIPS,
    QUEUED_EVENTS,
    USES,
    AssetSummary,
    AssetUse,
    QueuedEvent,
    get_asset,
    whole_events,
)
from turbofan.store.queries.runs import get_run

router = Router(V2)

_SOURCE = ("source_dag_id", "source_run_id", "source_task_id")
_ASSETS = Search(
    patterns("name")
    | patterns("uri")
    | {"dag_ids": Filter(list[Text]), "only_active": left_to_route(bool)},
    sortable("id", "name", "uri", "created_at", "updated_at"),
)
_ALIASES = Search(patterns("name"), sortable("id", "name"))
_EVENTS = Search(
    {name: Filter() for name in _SOURCE}
    | {"asset_id": Filter(Integer), "source_map_index": Filter(Integer)}
    | patterns("name")
    | ranges("timestamp"),
    sortable(*_SOURCE, "source_map_index", "timestamp"),
    ("timestamp",),
)


class NewEvent(Body):
    asset_id: Integer
    extra: dict[str, Any] = {}
    partition_key: NoPartition = None
    access_control: NoTeam = None


class Materialization(Trigger):
    logical_date: ZonedMoment | None = None


@router.get("/assets")
def list_assets(api: Api, query: Annotated[Query, Depends(_ASSETS)]) -> Document:
    masker = masker_of(api)
    listing = ASSETS.where(is_active=query.given.get("only_active", True) or None)
    with api.read() as connection:
        page = query.page(connection, listing)
        return {"assets": _asset_documents(masker, connection, page.items), **page.totals}


@router.get("/assets/aliases")
def list_aliases(api: Api, query: Annotated[Query, Depends(_ALIASES)]) -> Document:
    with api.read() as connection:
        page = query.page(connection, ALIASES)
    return {"asset_aliases": page.items, **page.totals}


@router.get("/assets/aliases/{alias_id}")
def read_alias(api: Api, alias_id: Integer) -> Document:
    with api.read() as connection:
        problem = f"No asset alias has the id {alias_id}."
        return asdict(ALIASES.where(id=alias_id).require(connection, problem))


@router.get("/assets/events")
def list_events(api: Api, query: Annotated[Query, Depends(_EVENTS)]) -> Document:
    masker = masker_of(api)
    with api.read() as connection:
        page = query.page(connection, EVENTS)
        events = whole_events(connection, [entry.id for entry in page.items])
    return {"asset_events": [_event_document(masker, event) for event in events], **page.totals}


@router.post("/assets/events")
def create_event(api: Api, actor: Asker, body: NewEvent) -> Document:
    masker = masker_of(api)
    refuse_in_data(actor, "the event's extra", body.extra)
    event_id = actor.send(CreateAssetEvent(body.asset_id, body.extra | {"from_rest_api": True}))
    with api.read() as connection:
        return _event_document(masker, whole_events(connection, [event_id])[0])


@router.get(RUN + "/upstreamAssetEvents")
def list_consumed_events(api: Api, dag_id: str, run_id: str) -> Document:
    masker = masker_of(api)
    with api.read() as connection:
        events = consumed_by(connection, get_run(connection, dag_id, run_id).id)
    return {
        "asset_events": [_event_document(masker, event) for event in events],
        "total_entries": len(events),
    }


@router.get("/assets/{asset_id}")
def read_asset(api: Api, asset_id: Integer) -> Document:
    masker = masker_of(api)
    with api.read() as connection:
        return _asset_documents(masker, connection, [get_asset(connection, asset_id)])[0]


@router.post("/assets/{asset_id}/materialize")
def materialize(
    api: Api, actor: Asker, asset_id: Integer, body: Materialization | None = None
) -> Document:
    dag_id = producer_of(api, asset_id)
    command = (body or Materialization()).command(dag_id)
    run_id = runs.trigger(actor, replace(command, run_type=RunType.ASSET_MATERIALIZATION))
    return show_run(actor, dag_id, run_id)


@router.get("/assets/{asset_id}/queuedEvents")
def list_queued_of_asset(api: Api, asset_id: Integer, before: Moment | None = None) -> Document:
    return _collection(_queued(api, None, asset_id, before))


@router.get("/dags/{dag_id}/assets/queuedEvents")
def list_queued_of_dag(api: Api, dag_id: str, before: Moment | None = None) -> Document:
    return _collection(_queued(api, dag_id, None, before))


@router.get("/dags/{dag_id}/assets/{asset_id}/queuedEvents")
def read_queued(api: Api, dag_id: str, asset_id: Integer, before: Moment | None = None) -> Document:
    if queued := _queued(api, dag_id, asset_id, before):
        return asdict(queued[0])
    raise NotFound(f"DAG {dag_id!r} has no queued event of asset {asset_id}.")


@router.delete("/assets/{asset_id}/queuedEvents", status=204)
def drop_queued_of_asset(actor: Asker, asset_id: Integer, before: Moment | None = None) -> None:
    _drop(actor, DropQueuedEvents(None, asset_id, before))


@router.delete("/dags/{dag_id}/assets/queuedEvents", status=204)
def drop_queued_of_dag(actor: Asker, dag_id: str, before: Moment | None = None) -> None:
    _drop(actor, DropQueuedEvents(dag_id, None, before))


@router.delete("/dags/{dag_id}/assets/{asset_id}/queuedEvents", status=204)
def drop_queued(actor: Asker, dag_id: str, asset_id: Integer, before: Moment | None = None) -> None:
    _drop(actor, DropQueuedEvents(dag_id, asset_id, before))


def _queued(
    api: Backend, dag_id: str | None, asset_id: int | None, before: Moment | None
) -> list[QueuedEvent]:
    listing = QUEUED_EVENTS.where(dag_id=dag_id, asset_id=asset_id, created_at_lt=before)
    with api.read() as connection:
        return listing.fetch(connection)


def _collection(queued: list[QueuedEvent]) -> Document:
    return {"queued_events": queued, "total_entries": len(queued)}


def _drop(actor: Actor, command: DropQueuedEvents) -> None:
    if not actor.send(command):
        raise NotFound("No queued asset event matches.")


def _asset_documents(
    masker: Masker, connection: Connection, assets: Sequence[AssetSummary]
) -> list[Document]:
    documents: dict[int, Document] = {
        asset.id: {
            "id": asset.id,
            "name": asset.name,
            "uri": asset.uri,
            "group": asset.group,
            "extra": masker.value(asset.extra),
            "created_at": asset.created_at,
            "updated_at": asset.updated_at,
            "last_asset_event": {"id": asset.last_event_id, "timestamp": asset.last_event_at},
            "scheduled_dags": [],
            "producing_tasks": [],
            "consuming_tasks": [],
            "aliases": [],
            "watchers": [],
        }
        for asset in assets
    }
    for watcher in WATCHERS.where(asset_id=list(documents)).fetch(connection):
        documents[watcher.asset_id]["watchers"].append(
            {"name": watcher.name, "trigger_id": watcher.id, "created_date": watcher.created_at}
            | {"state": watcher.state, "error": masker.value(watcher.error)}
        )
    members = {
        "schedule": "scheduled_dags",
        "outlet": "producing_tasks",
        "inlet": "consuming_tasks",
    }
    for use in USES.where(asset_id=list(documents)).fetch(connection):
        documents[use.asset_id][members[use.role]].append(_use_document(use))
    for alias in MEMBERSHIPS.where(asset_id=list(documents)).fetch(connection):
        document = {"id": alias.id, "name": alias.name, "group": alias.group}
        documents[alias.asset_id]["aliases"].append(document)
    return list(documents.values())


def _use_document(use: AssetUse) -> Document:
    document = {"dag_id": use.dag_id, "created_at": use.created_at, "updated_at": use.created_at}
    return document if use.task_id is None else document | {"task_id": use.task_id}


def _event_document(masker: Masker, event: Event) -> Document:
    return event.facts() | {
        "id": event.id,
        "asset_id": event.asset.id,
        "name": event.asset.name,
        "uri": event.asset.uri,
        "group": event.asset.group,
        "extra": masker.value(event.extra),
        "created_dagruns": [
            consumer.reference() | {"triggering": consumer.triggering}
            for consumer in event.consumers
        ],
        "partition_key": None,
    }
