"""The settings, providers, plugins and jobs of the servers."""

from dataclasses import asdict
from operator import itemgetter
from typing import Annotated, Any

from fastapi import Depends, Header, Response
from fastapi.responses import PlainTextResponse

from turbofan.api.context import Api
from turbofan.api.routing import V2, Document, Router, negotiate
from turbofan.api.search import Query, Search, left_to_route, sortable
from turbofan.errors import Forbidden
from turbofan.operations import installation, jobs
from turbofan.operations.backend import Backend
from turbofan.protocol.dags import Plugin
from turbofan.settings import Settings
from turbofan.store.access.users import Role
from turbofan.store.dags import plugins

router = Router(V2)

Accept = Annotated[str, Header()]
Paged = Annotated[Query, Depends(Search())]

_JOB_FIELDS = {"job_state": "state"} | {k: k for k in ("job_type", "hostname", "executor_class")}
_JOBS = Search(
    {name: left_to_route() for name in _JOB_FIELDS} | {"is_alive": left_to_route(bool)},
    sortable("id", "job_type", "hostname", "latest_heartbeat"),
)
_WEB_PARTS = (
    *("flask_blueprints", "fastapi_apps", "fastapi_root_middlewares", "external_views"),
    *("react_apps", "appbuilder_views", "appbuilder_menu_items"),
)


@router.get("/config", role=Role.ADMIN)
def show_config(api: Api, section: str | None = None, accept: Accept = "*/*") -> Any:
    return _config_reply(installation.config(_exposed(api), section), accept)


@router.get("/config/section/{section}/option/{option}", role=Role.ADMIN)
def show_option(api: Api, section: str, option: str, accept: Accept = "*/*") -> Any:
    value = installation.config_value(_exposed(api), section, option)
    return _config_reply({section: {option: value}}, accept)


@router.get("/providers")
def list_providers(query: Paged) -> Document:
    return _page("providers", [asdict(each) for each in installation.providers()], query)


@router.get("/plugins")
def list_plugins(api: Api, query: Paged) -> Document:
    """What a plugin adds to Airflow's web server is not served, and so is not listed."""
    found = [
        {"name": each.name, "source": each.source, **each.parts, **dict.fromkeys(_WEB_PARTS, ())}
        for each in _plugins(api)
        if each.error is None
    ]
    return _page("plugins", found, query)


@router.get("/plugins/importErrors")
def list_plugin_errors(api: Api) -> Document:
    found = [{"source": p.source, "error": p.error} for p in _plugins(api) if p.error is not None]
    return {"import_errors": found, "total_entries": len(found)}


@router.get("/jobs")
def list_jobs(api: Api, query: Annotated[Query, Depends(_JOBS)]) -> Document:
    """No record is kept of a job that has ended."""
    executor = f"{api.database.settings.executor.title()}Executor"
    alive = jobs.alive(api) if query.given.get("is_alive", True) else []
    found: list[Document] = [
        {
            "id": number,
            "state": "running",
            "job_type": job.job_type,
            "latest_heartbeat": job.latest_heartbeat,
            "executor_class": executor if job.job_type == jobs.SCHEDULER else None,
            "hostname": job.process.hostname,
            **dict.fromkeys(("dag_id", "dag_display_name", "start_date", "end_date", "unixname")),
        }
        for number, job in enumerate(alive, 1)
    ]
    for name, field in _JOB_FIELDS.items():
        # airflowctl sends an empty value for a filter that it was not given.
        found = [job for job in found if query.given.get(name, "") in ("", job[field])]
    for field in reversed(query.order):
        found.sort(key=itemgetter(field.removeprefix("-")), reverse=field.startswith("-"))
    return _page("jobs", found, query)


def _exposed(api: Backend) -> Settings:
    if not api.config.flag("api", "expose_config", False):
        raise Forbidden("The settings are not shown. Set [api] expose_config to show them.")
    return api.database.settings


def _config_reply(sections: dict[str, dict[str, str]], accept: str) -> Document | Response:
    if negotiate(accept, "application/json", "text/plain") == "text/plain":
        return PlainTextResponse(installation.as_ini(sections))
    return {
        "sections": [
            {"name": name, "options": [{"key": k, "value": v} for k, v in options.items()]}
            for name, options in sections.items()
        ]
    }


def _plugins(api: Backend) -> list[Plugin]:
    with api.read() as connection:
        return plugins.read_all(connection)


def _page(name: str, found: list[Document], query: Query) -> Document:
    return {name: found[query.offset :][: query.limit], "total_entries": len(found)}
