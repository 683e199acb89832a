"""Assets: who updates each, which DAGs it schedules, and its events."""

from fastapi import APIRouter, Response

from turbofan.store.queries.assets import (
    ASSETS,
    EVENTS,
    QUEUED_EVENTS,
    USES,
    get_asset,
    whole_events,
)
from turbofan.web.visit import Viewer

router = APIRouter()


@router.get("/assets")
def assets(visit: Viewer) -> Response:
    form = visit.form
    listing = ASSETS.where(
        name_pattern=form.optional("q"),
        group_pattern=form.optional("group"),
        dag_ids=form.every("dag") or None,
    )
    rows = visit.rows(listing.order_by("name"))
    with visit.read() as connection:
        uses = USES.where(asset_id=[asset.id for asset in rows.items]).fetch(connection)
    return visit.page("browse/assets.html", rows=rows, uses=uses)


@router.get("/assets/{asset_id:int}")
def asset(visit: Viewer, asset_id: int) -> Response:
    rows = visit.rows(EVENTS.where(asset_id=asset_id).order_by("-id"))
    with visit.read() as connection:
        return visit.page(
            "browse/asset.html",
            asset=get_asset(connection, asset_id),
            uses=USES.where(asset_id=asset_id).fetch(connection),
            queued=QUEUED_EVENTS.where(asset_id=asset_id).fetch(connection),
            rows=rows,
            events=whole_events(connection, [event.id for event in rows.items]),
        )
