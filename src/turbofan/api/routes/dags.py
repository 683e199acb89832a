"""DAGs: listing, pausing and deleting them."""

import base64
from datetime import timedelta
from pathlib import PurePath
from typing import Annotated, Literal

import fastapi
import msgspec
from fastapi import Depends

from turbofan.api.bodies import Body, UpdateMask
from turbofan.api.context import Api, Asker
from turbofan.api.documents import params_document, version_document
from turbofan.api.routing import V2, Document, Router
from turbofan.api.search import (
    Filter,
    Query,
    Search,
    Text,
    left_to_route,
    open_ranges,
    patterns,
    sortable,
)
from turbofan.core.spec import DagSpec
from turbofan.core.states import RunState, RunType
from turbofan.errors import NotFound
from turbofan.operations import dags
from turbofan.operations.backend import Backend
from turbofan.operations.masking import masker_of
from turbofan.store.access.users import Role
from turbofan.store.listing import Listing
from turbofan.store.queries.dags import DAGS, TAGS, DagRecord, get_dag
from turbofan.store.queries.runs import RUNS

router = Router(V2)

_SELECTING = {
    "tags": left_to_route(list[Text]),
    "tags_match_mode": left_to_route(Literal["any", "all"]),
    "owners": Filter(list[Text], "any_owner"),
    "exclude_stale": left_to_route(bool),
    "paused": Filter(bool, "is_paused"),
    **patterns("dag_id"),
}
_OF_A_RUN = {
    f"dag_run_{name}": filter for name, filter in open_ranges("start_date", "end_date").items()
} | {"dag_run_state": Filter(list[RunState], "state")}
_LISTING = Search(
    {
        **_SELECTING,
        **patterns("dag_display_name", "display_name"),
        **{name: left_to_route(filter.type) for name, filter in _OF_A_RUN.items()},
        "has_import_errors": Filter(bool),
        "is_favorite": left_to_route(bool),
        "has_asset_schedule": Filter(bool),
        "asset_dependency": Filter(to="scheduled_by_asset"),
        "last_dag_run_state": Filter(RunState, "last_run_state"),
        "bundle_name": Filter(),
        "bundle_version": Filter(),
    },
    sortable(
        "dag_id",
        "last_run_state",
        "last_run_start_date",
        dag_display_name="display_name",
        next_dagrun="next_logical_date",
        state="last_run_state",
        start_date="last_run_start_date",
    ),
)
_PATCHING = Search(_SELECTING)
_TAGS = Search(patterns("tag_name", "name"), sortable("name"))


class DagPatch(Body):
    is_paused: bool


@router.get("/dags")
def list_dags(api: Api, actor: Asker, query: Annotated[Query, Depends(_LISTING)]) -> Document:
    selected = _selected(query)
    if (wanted := query.given.get("is_favorite")) is not None:
        selected = selected.where(**{"favorite_of" if wanted else "no_favorite_of": actor.name})
    with api.read() as connection:
        page = query.page(connection, selected)
    return {"dags": [_document(api, dag) for dag in page.items], **page.totals}


@router.patch("/dags")
def patch_dags(
    api: Api,
    actor: Asker,
    body: DagPatch,
    query: Annotated[Query, Depends(_PATCHING)],
    update_mask: UpdateMask = None,
) -> Document:
    """As in Airflow, only a pattern matches. Every match is changed, and the reply is one page."""
    body.changes(update_mask)
    if query.given.keys().isdisjoint(patterns("dag_id")):
        return {"dags": [], "total_entries": 0}
    with api.read() as connection:
        ids = tuple(sorted(query.narrow(_selected(query)).column(connection, "dag_id")))
    dags.set_paused(actor, ids, body.is_paused)
    with api.read() as connection:
        shown = DAGS.where(dag_id=ids[query.offset :][: query.limit]).fetch(connection)
    return {"dags": [_document(api, dag) for dag in shown], "total_entries": len(ids)}


@router.get("/dags/{dag_id}")
def show_dag(api: Api, dag_id: str) -> Document:
    return _document(api, _get(api, dag_id))


@router.patch("/dags/{dag_id}")
def patch_dag(
    api: Api, actor: Asker, dag_id: str, body: DagPatch, update_mask: UpdateMask = None
) -> Document:
    body.changes(update_mask)
    _get(api, dag_id)
    dags.set_paused(actor, [dag_id], body.is_paused)
    return show_dag(api, dag_id)


@router.delete("/dags/{dag_id}", status=204, role=Role.ADMIN)
def delete_dag(actor: Asker, dag_id: str) -> None:
    dags.delete(actor, dag_id)


@router.post("/dags/{dag_id}/favorite", status=204, role=Role.VIEWER)
def add_favorite(actor: Asker, dag_id: str) -> None:
    dags.set_favorite(actor, dag_id, True)


@router.post("/dags/{dag_id}/unfavorite", status=204, role=Role.VIEWER)
def remove_favorite(actor: Asker, dag_id: str) -> None:
    dags.set_favorite(actor, dag_id, False)


@router.put("/parseDagFile/{file_token}", status=201)
def parse_file(actor: Asker, file_token: str) -> None:
    try:
        place = msgspec.json.decode(base64.urlsafe_b64decode(file_token), type=tuple[str, str])
    except (ValueError, msgspec.DecodeError):
        raise NotFound("No file has this token. Take it from a DAG's file_token.") from None
    dags.request_parse(actor, *place)


@router.get("/dags/{dag_id}/details")
def show_details(api: Api, actor: Asker, dag_id: str) -> Document:
    dag, definition = _get(api, dag_id), api.current(dag_id)
    spec, schedule, details = definition.spec, definition.spec.schedule, definition.spec.details
    with api.read() as connection:
        active = RUNS.where(dag_id=dag_id, state=[RunState.QUEUED, RunState.RUNNING])
        active_runs = active.count(connection)
        is_favorite = DAGS.where(dag_id=dag_id, favorite_of=actor.name).count(connection) > 0
    return _document(api, dag) | {
        "catchup": schedule.catchup,
        "dag_run_timeout": spec.run_timeout_s and timedelta(seconds=spec.run_timeout_s),
        "asset_expression": details.get("asset_expression"),
        "doc_md": spec.doc_md,
        "start_date": details.get("start_date", schedule.start_date),
        "end_date": details.get("end_date", schedule.end_date),
        "is_paused_upon_creation": spec.is_paused_upon_creation,
        "params": params_document(api, spec.params),
        "render_template_as_native_obj": details.get("render_template_as_native_obj", False),
        "template_search_path": details.get("template_search_path"),
        "timezone": schedule.timezone,
        "last_parsed": dag.parsed_at,
        "default_args": masker_of(api).value(details.get("default_args", {})),
        "rerun_with_latest_version": details.get("rerun_with_latest_version"),
        "owner_links": details.get("owner_links", {}),
        "is_favorite": is_favorite,
        "active_runs_count": active_runs,
        "concurrency": spec.max_active_tasks,
        "latest_dag_version": version_document(api, definition.version.id),
    }


@router.get("/dagTags")
def list_tags(api: Api, query: Annotated[Query, Depends(_TAGS)]) -> Document:
    with api.read() as connection:
        page = query.page(connection, TAGS)
    return {"tags": [tag.name for tag in page.items], **page.totals}


@router.get("/dagStats")
def list_stats(api: Api, dag_ids: Annotated[list[str] | None, fastapi.Query()] = None) -> Document:
    with api.read() as connection:
        counts = RUNS.where(dag_id=dag_ids).count_by(connection, "dag_id", "state")
        found = DAGS.where(dag_id=dag_ids, has_run=RUNS).fetch(connection)
    stats = [
        {
            "dag_id": dag.dag_id,
            "dag_display_name": dag.display_name,
            "stats": [{"state": s, "count": counts.get((dag.dag_id, s), 0)} for s in RunState],
        }
        for dag in found
    ]
    return {"dags": stats, "total_entries": len(stats)}


def _get(api: Backend, dag_id: str) -> DagRecord:
    with api.read() as connection:
        return get_dag(connection, dag_id)


def _selected(query: Query) -> Listing[DagRecord]:
    given = query.given
    runs = RUNS
    for name in given.keys() & _OF_A_RUN.keys():
        runs = runs.where(**_OF_A_RUN[name].conditions(name, given[name]))
    tags = "all_tags" if given.get("tags_match_mode") == "all" else "any_tag"
    return DAGS.where(
        is_stale=False if given.get("exclude_stale", True) else None,
        has_run=None if runs is RUNS else runs,
        **{tags: given.get("tags")},
    )


def _document(api: Backend, dag: DagRecord) -> Document:
    spec = DagSpec(dag.dag_id) if dag.version_id is None else api.definition(dag.version_id).spec
    root = dag.source and dag.source.root
    allowed = spec.allowed_run_types
    return {
        "dag_id": dag.dag_id,
        "dag_display_name": dag.display_name,
        "is_paused": dag.is_paused,
        "is_stale": dag.is_stale,
        "last_parsed_time": dag.parsed_at,
        "last_parse_duration": dag.parse_ms and dag.parse_ms / 1000,
        "last_expired": None,
        "bundle_name": dag.bundle_name,
        "bundle_version": dag.source and dag.source.bundle_version,
        "relative_fileloc": dag.file,
        "fileloc": str(PurePath(root or "", dag.file)) if dag.file else "",
        "description": dag.description,
        "timetable_summary": dag.timetable_summary,
        "timetable_description": dag.timetable_description,
        "timetable_partitioned": False,
        "timetable_periodic": spec.schedule.is_timed,
        "tags": [
            {"name": tag, "dag_id": dag.dag_id, "dag_display_name": dag.display_name}
            for tag in sorted(spec.tags)
        ],
        "max_active_tasks": spec.max_active_tasks,
        "max_active_runs": dag.max_active_runs,
        "max_consecutive_failed_dag_runs": spec.max_consecutive_failed_runs,
        "has_task_concurrency_limits": any(
            task.max_active_tis_per_dag is not None or task.max_active_tis_per_dagrun is not None
            for task in spec.tasks
        ),
        "has_import_errors": dag.has_import_errors,
        "next_dagrun_logical_date": dag.next_logical_date,
        "next_dagrun_data_interval_start": dag.next_data_interval_start,
        "next_dagrun_data_interval_end": dag.next_data_interval_end,
        "next_dagrun_run_after": dag.next_run_after,
        "allowed_run_types": allowed,
        "owners": spec.owners,
        "is_backfillable": spec.schedule.is_timed
        and (allowed is None or RunType.BACKFILL in allowed),
        "file_token": base64.urlsafe_b64encode(
            msgspec.json.encode([dag.bundle_name, dag.file])
        ).decode(),
    }
