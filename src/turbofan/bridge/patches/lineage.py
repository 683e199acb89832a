"""Lineage: OpenLineage sends a run's events without Airflow's database, and hooks pay less."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

from lazy_object_proxy import Proxy

from turbofan.bridge.patches.airflow2.queries import find_runs


def with_lazy_factories(providers_manager: Any) -> Any:
    """A hook's lineage collector imports the asset factories of every provider when it is made.

    That takes a fifth of a second, and the default collector never makes an asset.
    """
    factories = Proxy(lambda: providers_manager().asset_factories)
    return lambda: SimpleNamespace(asset_factories=factories)


def on_a_thread(_: Any) -> Any:
    """Its pool of processes spares Airflow's scheduler, and connects each to the database."""
    return lambda **_options: ThreadPoolExecutor(1, "openlineage")


def fetching_instances(_: Any) -> Any:
    def fetch_task_instances(
        dag_id: str, run_id: str, task_ids: list[str] | None = None, state: Any = None, **_: Any
    ) -> list[Any]:
        found = [ti for run in find_runs(dag_id, run_id) for ti in run.get_task_instances(state)]
        return [ti for ti in found if task_ids is None or ti.task_id in task_ids]

    return staticmethod(fetch_task_instances)


def with_consumed_events(_: Any) -> Any:
    def consumed_events(dag_id: str, run_id: str) -> list[Any]:
        runs = find_runs(dag_id, run_id)
        return [_with_source(event) for run in runs for event in run.consumed_asset_events]

    return consumed_events


def _with_source(event: Any) -> Any:
    runs = find_runs(event.source_dag_id, event.source_run_id) if event.source_run_id else []
    run = runs[0] if runs else None
    ti = run and run.get_task_instance(event.source_task_id, map_index=event.source_map_index)
    ours = {"source_dag_run": run, "source_task_instance": ti, "uri": event.asset.uri}
    return SimpleNamespace(**dict(event), **ours, id=None, asset_id=None)
