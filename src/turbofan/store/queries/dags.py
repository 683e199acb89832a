"""DAGs, their tags, versions and code, and the files that failed to load."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy import Connection

from turbofan.core.spec import DagSource
from turbofan.protocol.dags import Problem
from turbofan.store.listing import Condition, Field, Listing, columns, json_text
from turbofan.store.tables.assets import asset_uses
from turbofan.store.tables.cluster import pools
from turbofan.store.tables.dags import (
    dag_favorites,
    dag_pools,
    dag_tags,
    dag_versions,
    dags,
    import_errors,
)
from turbofan.store.tables.runs import runs


class DagRecord(Struct, frozen=True):
    dag_id: str
    display_name: str
    version_id: int | None
    source: DagSource | None
    is_paused: bool
    is_stale: bool
    has_import_errors: bool
    bundle_name: str | None
    file: str | None
    parsed_at: datetime | None
    parse_ms: float | None
    description: str | None
    owners: str | None
    """Joined by ", "."""
    timetable_summary: str | None
    timetable_description: str | None
    max_active_runs: int | None
    dialect: int
    next_run_after: datetime | None
    next_logical_date: datetime | None
    next_data_interval_start: datetime | None
    next_data_interval_end: datetime | None


class Tag(Struct, frozen=True):
    name: str


class VersionRecord(Struct, frozen=True):
    id: int
    dag_id: str
    number: int
    digest: str
    source: DagSource
    created_at: datetime


class BrokenFile(Struct, frozen=True):
    id: int
    bundle_name: str
    file: str
    problems: list[Problem]
    found_at: datetime

    @property
    def report(self) -> str:
        """Each problem with its place and traceback."""
        parts = []
        for problem in self.problems:
            place = (problem.file or self.file) + (f":{problem.line}" if problem.line else "")
            parts.append(f"{problem.traceback.rstrip()}\n{place}: {problem.message}".lstrip("\n"))
        return "\n\n".join(parts)


def _of_last_run(column: Field) -> Field:
    query = sa.select(column).where(runs.c.dag_id == dags.c.dag_id)
    return query.order_by(runs.c.run_after.desc()).limit(1).scalar_subquery()


def _has_any_tag(tags: Sequence[str]) -> Condition:
    return sa.exists().where(dag_tags.c.dag_id == dags.c.dag_id, dag_tags.c.tag.in_(tags))


def _is_favorite_of(user_name: str) -> Condition:
    own = dag_favorites.c.user_name == user_name
    return sa.exists().where(dag_favorites.c.dag_id == dags.c.dag_id, own)


_HAS_ASSET_SCHEDULE = sa.exists().where(
    asset_uses.c.dag_id == dags.c.dag_id, asset_uses.c.role == "schedule"
)


def _is_scheduled_by(text: str) -> Condition:
    names = (asset_uses.c.name, asset_uses.c.uri)
    return _HAS_ASSET_SCHEDULE.where(sa.or_(*(n.icontains(text, autoescape=True) for n in names)))


DAGS = Listing(
    DagRecord,
    dags,
    columns(dags)
    | {
        "display_name": sa.func.coalesce(dags.c.display_name, dags.c.dag_id),
        "is_paused": sa.func.coalesce(dags.c.is_paused, True),
        "has_import_errors": sa.exists().where(
            import_errors.c.bundle_name == dags.c.bundle_name, import_errors.c.file == dags.c.file
        ),
        "bundle_version": json_text(dags.c.source, "bundle_version"),
        "has_asset_schedule": _HAS_ASSET_SCHEDULE,
        "last_run_state": _of_last_run(runs.c.state),
        "last_run_start_date": _of_last_run(runs.c.start_date),
    },
    key=("dag_id",),
    filters={
        "any_tag": _has_any_tag,
        "all_tags": lambda tags: sa.and_(sa.true(), *(_has_any_tag([tag]) for tag in tags)),
        "any_owner": lambda owners: sa.or_(
            sa.false(), *(dags.c.owners.icontains(owner, autoescape=True) for owner in owners)
        ),
        "named": lambda text: sa.or_(
            *(
                name.icontains(text, autoescape=True)
                for name in (dags.c.dag_id, dags.c.display_name)
            )
        ),
        "favorite_of": _is_favorite_of,
        "no_favorite_of": lambda user_name: ~_is_favorite_of(user_name),
        "scheduled_by_asset": _is_scheduled_by,
        "has_run": lambda wanted: dags.c.dag_id.in_(wanted.values("dag_id")),
    },
)

_tags = sa.select(dag_tags.c.tag.label("name")).distinct().subquery()
TAGS = Listing(Tag, _tags, columns(_tags), key=("name",))

VERSIONS = Listing(
    VersionRecord,
    dag_versions,
    columns(dag_versions)
    | {name: json_text(dag_versions.c.source, name) for name in ("bundle_name", "bundle_version")},
    key=("id",),
)

IMPORT_ERRORS = Listing(BrokenFile, import_errors, columns(import_errors), key=("id",))


class MissingPool(Struct, frozen=True):
    dag_id: str
    display_name: str
    pool: str
    parsed_at: datetime


MISSING_POOLS = Listing(
    MissingPool,
    dag_pools.join(dags, dags.c.dag_id == dag_pools.c.dag_id),
    columns(dag_pools)
    | {
        "display_name": sa.func.coalesce(dags.c.display_name, dags.c.dag_id),
        "parsed_at": dags.c.parsed_at,
    },
    key=("dag_id", "pool"),
    always=(~dags.c.is_stale, dag_pools.c.pool.not_in(sa.select(pools.c.name))),
)
"""The pools that served DAGs name, and that do not exist."""


def get_dag(connection: Connection, dag_id: str) -> DagRecord:
    return DAGS.where(dag_id=dag_id).require(
        connection, f"There is no DAG {dag_id!r}. List them: turbofan dags list"
    )


def get_version(connection: Connection, dag_id: str, number: int | None = None) -> VersionRecord:
    """A version by its number or else the served one, or else the newest."""
    served = get_dag(connection, dag_id).version_id if number is None else None
    which = "version" if number is None else f"version {number}"
    versions = VERSIONS.where(dag_id=dag_id, number=number, id=served).order_by("-number")
    return versions.require(connection, f"DAG {dag_id!r} has no {which}.")


def load_code(connection: Connection, version_id: int) -> str:
    query = sa.select(dag_versions.c.code).where(dag_versions.c.id == version_id)
    return str(connection.execute(query).scalar_one())
