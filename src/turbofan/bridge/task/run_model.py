"""A run as listeners and deadline callbacks get it. In Airflow, that is its database row."""

from datetime import datetime
from types import SimpleNamespace
from typing import Any

from airflow.sdk import DAG
from pydantic import Field

from turbofan.bridge.sdk import DagRun
from turbofan.protocol import control


class ListenedRun(DagRun):  # type: ignore[misc]
    dag: Any = Field(exclude=True)
    dag_versions: list[Any] = Field(exclude=True)
    queued_at: datetime | None
    triggered_by: Any
    note: str | None
    bundle_version: str | None

    def get_dag(self) -> Any:
        return self.dag


def of(dag: DAG, job: control.Job) -> ListenedRun:
    from airflow.utils.types import DagRunTriggeredByType

    assert job.hooks
    fact = job.hooks.facts.get
    version = SimpleNamespace(
        id=job.grant.ti["dag_version_id"],
        **{name: fact(name) for name in ("version_number", "bundle_name", "bundle_version")},
    )
    causes = {each.value: each for each in DagRunTriggeredByType}
    run: ListenedRun = ListenedRun.model_validate(
        job.grant.context["dag_run"]
        | {name: fact(name) for name in ("queued_at", "note", "bundle_version")}
        | {"dag": dag, "dag_versions": [version]}
        | {"triggered_by": causes.get(fact("triggered_by", ""))}
    )
    return run


def document(dag: DAG, job: control.Job) -> dict[str, Any]:
    """As JSON, under the names of the REST API."""
    run = of(dag, job)
    fields: dict[str, Any] = run.model_dump(
        mode="json", exclude={"run_id", "clear_number", "consumed_asset_events", "team_name"}
    )
    took = run.end_date - run.start_date if run.start_date and run.end_date else None
    return fields | {
        "dag_run_id": run.run_id,
        "dag_display_name": dag.dag_display_name,
        "dag_versions": [vars(version) | {"dag_id": dag.dag_id} for version in run.dag_versions],
        "duration": None if took is None else took.total_seconds(),
        "last_scheduling_decision": None,
    }
