"""Who updates and reads an asset."""

from collections.abc import Sequence

from sqlalchemy import Connection

from turbofan.store.assets.events import Event
from turbofan.store.queries.assets import ALIAS_USES, USES, AssetUse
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
