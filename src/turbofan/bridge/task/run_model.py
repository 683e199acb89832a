"""The run that listeners get. In Airflow they run in the scheduler, and get its database row."""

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
