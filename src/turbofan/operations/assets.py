"""Who updates and reads an asset."""

from collections.abc import Sequence

from sqlalchemy import Connection

from turbofan.errors import Conflict, NotFound
from turbofan.operations.backend import Backend
from turbofan.store.assets.events import Event
from turbofan.store.queries.assets import ALIAS_USES, USES, AssetUse, get_asset
from turbofan.store.queries.runs import RUNS


def uses(connection: Connection, asset_ids: Sequence[int] | None = None) -> list[AssetUse]:
    """Directly or through an alias."""
    kinds = (USES, ALIAS_USES)
    return [use for kind in kinds for use in kind.where(asset_id=asset_ids).fetch(connection)]


def producing_runs(connection: Connection, events: Sequence[Event]) -> set[tuple[str, str]]:
    """The DAG and run ids of those that still exist. An event outlives the run that made it."""
    runs = RUNS.where(
        dag_id={event.source_dag_id for event in events},
        run_id={event.source_run_id for event in events},
    )
    return {(dag_id, run_id) for dag_id, run_id in runs.count_by(connection, "dag_id", "run_id")}


def producer_of(backend: Backend, asset_id: int) -> str:
    """The id of the one DAG that updates the asset."""
    with backend.read() as connection:
        name = get_asset(connection, asset_id).name
        outlets = USES.where(asset_id=asset_id, role="outlet").fetch(connection)
    dag_ids = sorted({use.dag_id for use in outlets})
    if not dag_ids:
        raise NotFound(f"No DAG has asset {name!r} as an outlet.")
    if len(dag_ids) > 1:
        raise Conflict(f"Several DAGs update asset {name!r}. Trigger one: {', '.join(dag_ids)}.")
    return dag_ids[0]
