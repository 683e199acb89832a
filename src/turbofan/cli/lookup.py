"""From the names that a user types to the records in the store."""

from contextlib import suppress

from turbofan.cli import options, store
from turbofan.core.spec import DagSpec, RunSlot
from turbofan.errors import Invalid, NotFound
from turbofan.store.dags.specs import load_spec
from turbofan.store.queries.dags import DAGS, get_dag, get_version
from turbofan.store.queries.instances import InstanceRecord, get_instance
from turbofan.store.queries.runs import RUNS, RunRecord


def spec(dag_id: str) -> DagSpec:
    with store.read() as connection:
        return load_spec(connection, get_version(connection, dag_id).id)


def dag_ids(text: str, is_pattern: bool, bundles: list[str] | None = None) -> list[str]:
    with store.read() as connection:
        if not is_pattern:
            return [get_dag(connection, text).dag_id]
        pattern = options.pattern(text, "The DAG pattern")
        dags = DAGS.where(bundle_name=bundles).fetch(connection)
    found = [dag.dag_id for dag in dags if pattern.search(dag.dag_id)]
    if not found:
        raise NotFound(f"No DAG matches {text!r}. List them: turbofan dags list")
    return found


def find_run(dag_id: str, name: str) -> RunRecord | None:
    """By its id, or else the newest with that logical date."""
    runs = RUNS.where(dag_id=dag_id).order_by("-id")
    with store.read() as connection:
        found = runs.where(run_id=name).first(connection)
        with suppress(Invalid):
            date = options.moment(name, "RUN", store.settings())
            found = found or runs.where(logical_date=date).first(connection)
    return found


def run(dag_id: str, name: str) -> RunRecord:
    if found := find_run(dag_id, name):
        return found
    dag_ids(dag_id, is_pattern=False)
    raise NotFound(
        f"DAG {dag_id!r} has no run with the id or logical date {name!r}. "
        f"List them: turbofan dags list-runs {dag_id}"
    )


def scope(dag_id: str | None, run_name: str | None) -> dict[str, str | None]:
    """The filters for everything, for one DAG or for one of its runs."""
    if dag_id is not None:
        dag_ids(dag_id, is_pattern=False)
    return {"dag_id": dag_id, "run_id": dag_id and run_name and run(dag_id, run_name).run_id}


def slot_of(run: RunRecord) -> RunSlot:
    return RunSlot(run.run_after, run.logical_date, run.data_interval_start, run.data_interval_end)


def instance(dag_id: str, task_id: str, run_name: str, map_index: int) -> InstanceRecord:
    run_id = run(dag_id, run_name).run_id
    with store.read() as connection:
        return get_instance(connection, dag_id, run_id, task_id, map_index)
