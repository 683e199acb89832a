"""Assets: who updates each, which DAGs it schedules, and its events."""

from fastapi import APIRouter, Response

from turbofan.operations.assets import producing_runs, uses
from turbofan.store.assets.watchers import WATCHERS
from turbofan.store.queries.assets import (
    ASSETS,
    EVENTS,
    QUEUED_EVENTS,
    get_asset,
    whole_events,
)
from turbofan.web.visit import Viewer

router = APIRouter()


@router.get("/assets")
def assets(visit: Viewer) -> Response:
    form = visit.form
    listing = ASSETS.where(
        named=form.optional("q"),
        group_pattern=form.optional("group"),
        dag_ids=form.every("dag") or None,
    )
    rows = visit.rows(listing.order_by("name"))
    with visit.read() as connection:
        found = uses(connection, [asset.id for asset in rows.items])
    return visit.page("browse/assets.html", rows=rows, uses=found)


@router.get("/assets/{asset_id:int}")
def asset(visit: Viewer, asset_id: int) -> Response:
    rows = visit.rows(EVENTS.where(asset_id=asset_id).order_by("-id"))
    with visit.read() as connection:
        events = whole_events(connection, [event.id for event in rows.items])
        return visit.page(
            "browse/asset.html",
            asset=get_asset(connection, asset_id),
            uses=uses(connection, [asset_id]),
            queued=QUEUED_EVENTS.where(asset_id=asset_id).fetch(connection),
            watchers=WATCHERS.where(asset_id=asset_id).fetch(connection),
            rows=rows,
            events=events,
            producers=producing_runs(connection, events),
        )
