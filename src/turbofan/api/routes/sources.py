"""The versions and code of DAGs, and the files that failed to load."""

from typing import Annotated

from fastapi import Depends, Header, Response
from fastapi.responses import PlainTextResponse

from turbofan.api.bodies import ANY, Integer, unless_any
from turbofan.api.context import Api, Asker
from turbofan.api.documents import version_document
from turbofan.api.routing import V2, Document, Router, negotiate
from turbofan.api.search import Filter, Query, Search, left_to_route, patterns, sortable
from turbofan.operations.masking import Visible
from turbofan.store.queries.dags import (
    IMPORT_ERRORS,
    MISSING_POOLS,
    VERSIONS,
    BrokenFile,
    get_dag,
    get_version,
    load_code,
)

router = Router(V2)

_VERSIONS = Search(
    {
        "version_number": Filter(Integer, "number"),
        "bundle_name": Filter(),
        "bundle_version": Filter(),
    },
    sortable("id", "bundle_name", "bundle_version", version_number="number"),
)
_ERRORS = Search(
    {"filename": Filter(to="file"), "bundle_name": Filter(), **patterns("filename", "file")},
    sortable(
        "id",
        "bundle_name",
        import_error_id="id",
        timestamp="found_at",
        filename="file",
        stacktrace="problems",
    ),
)
_MISSING_POOL = "non-existent pool"
_WARNINGS = Search(
    {"dag_id": Filter(), "warning_type": left_to_route()},
    sortable("dag_id", timestamp="parsed_at", message="pool", warning_type="dag_id"),
)


@router.get("/dagSources/{dag_id}")
def show_source(
    api: Api,
    actor: Asker,
    dag_id: str,
    version_number: Integer | None = None,
    accept: Annotated[str, Header()] = "*/*",
) -> Document | Response:
    as_text = negotiate(accept, "application/json", "text/plain") == "text/plain"
    with api.read() as connection:
        version = get_version(connection, dag_id, version_number)
        code = load_code(connection, version.id)
    code = Visible(actor).code(code, version)
    if as_text:
        return PlainTextResponse(code)
    return {
        "content": code,
        "dag_id": dag_id,
        "version_number": version.number,
        "dag_display_name": api.definition(version.id).display_name,
    }


@router.get("/dags/{dag_id}/dagVersions")
def list_versions(api: Api, dag_id: str, query: Annotated[Query, Depends(_VERSIONS)]) -> Document:
    with api.read() as connection:
        if dag_id != ANY:
            get_dag(connection, dag_id)
        page = query.page(connection, VERSIONS.where(dag_id=unless_any(dag_id)))
    return {"dag_versions": [version_document(api, v.id) for v in page.items], **page.totals}


@router.get("/dags/{dag_id}/dagVersions/{version_number}")
def show_version(api: Api, dag_id: str, version_number: Integer) -> Document:
    with api.read() as connection:
        version = get_version(connection, dag_id, version_number)
    return version_document(api, version.id)


@router.get("/dagWarnings")
def list_warnings(api: Api, query: Annotated[Query, Depends(_WARNINGS)]) -> Document:
    """Of Airflow's kinds of warning, only that of a missing pool arises here."""
    if query.given.get("warning_type", _MISSING_POOL) != _MISSING_POOL:
        return {"dag_warnings": [], "total_entries": 0}
    with api.read() as connection:
        page = query.page(connection, MISSING_POOLS)
    warnings = [
        {
            "dag_id": each.dag_id,
            "dag_display_name": each.display_name,
            "warning_type": _MISSING_POOL,
            "message": f"Its tasks wait for the pool {each.pool!r}, which does not exist.",
            "timestamp": each.parsed_at,
        }
        for each in page.items
    ]
    return {"dag_warnings": warnings, **page.totals}


@router.get("/importErrors")
def list_import_errors(api: Api, query: Annotated[Query, Depends(_ERRORS)]) -> Document:
    with api.read() as connection:
        page = query.page(connection, IMPORT_ERRORS)
    return {"import_errors": [_error_document(file) for file in page.items], **page.totals}


@router.get("/importErrors/{error_id}")
def show_import_error(api: Api, error_id: Integer) -> Document:
    with api.read() as connection:
        problem = f"There is no import error {error_id}."
        return _error_document(IMPORT_ERRORS.where(id=error_id).require(connection, problem))


def _error_document(file: BrokenFile) -> Document:
    return {
        "import_error_id": file.id,
        "timestamp": file.found_at,
        "filename": file.file,
        "bundle_name": file.bundle_name,
        "stack_trace": file.report,
    }
