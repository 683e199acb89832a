"""The read-only methods of Airflow 2's database models. The scheduler answers them.

Each takes a `session`, as it did, and ignores it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from airflow.sdk import timezone
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import AssetEventDagRunReferenceResult
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2 import dialect

_EXTERNAL = ("manual", "operator_triggered")
_AUTOMATIC = ("scheduled", "backfill", "asset_triggered")


class OldRunType(StrEnum):
    MANUAL = "manual"
    DATASET_TRIGGERED = "dataset_triggered"


_OLD_RUN_TYPES = {
    "asset_triggered": OldRunType.DATASET_TRIGGERED,
    "operator_triggered": OldRunType.MANUAL,
}


def ask(kind: str, **fields: Any) -> list[Any]:
    """One of the requests of `scheduler.sdk.airflow2`."""
    comms: Any = task_runner.SUPERVISOR_COMMS
    return list(comms.send({"type": kind, **fields})["found"])


def with_old_type(run: Any) -> Any:
    if dialect.is_old():
        run.run_type = _OLD_RUN_TYPES.get(run.run_type, run.run_type)
    return run


def find_runs(
    dag_id: str | Iterable[str] | None = None,
    run_id: str | Iterable[str] | None = None,
    execution_date: datetime | Iterable[datetime] | None = None,
    state: str | None = None,
    external_trigger: bool | None = None,
    no_backfills: bool = False,
    run_type: str | None = None,
    session: Any = None,
    execution_start_date: datetime | None = None,
    execution_end_date: datetime | None = None,
    *,
    logical_date: datetime | Iterable[datetime] | None = None,
    logical_start_date: datetime | None = None,
    logical_end_date: datetime | None = None,
) -> list[Any]:
    """`DagRun.find`, with the parameters of both Airflows."""
    dates = _listed(logical_date if execution_date is None else execution_date)
    return _runs(
        dag_ids=_listed(dag_id or None),
        run_ids=_listed(run_id),
        logical_dates=dates and [_moment(date) for date in dates],
        state=state,
        run_types=[
            kind
            for kind in (*_EXTERNAL, *_AUTOMATIC)
            if external_trigger in (None, kind in _EXTERNAL)
            and run_type in (None, kind, _OLD_RUN_TYPES.get(kind))
            and not (no_backfills and kind == "backfill")
        ],
        earliest=_moment(execution_start_date or logical_start_date),
        latest=_moment(execution_end_date or logical_end_date),
    )


def finding_runs(_: Any) -> Any:
    return staticmethod(find_runs)


def _runs(**filters: Any) -> list[Any]:
    return [with_old_type(sdk.DagRun.model_validate(run)) for run in ask("FindRuns", **filters)]


def _instances(run: Any, **filters: Any) -> list["StoredInstance"]:
    rows = ask("FindInstances", dag_id=run.dag_id, run_id=run.run_id, **filters)
    for row in rows:
        for name in ("logical_date", "start_date", "end_date"):
            row[name] = timezone.coerce_datetime(row[name])
    return [StoredInstance(dag_id=run.dag_id, **row) for row in rows]


def _listed(given: Any) -> list[Any] | None:
    if given is None:
        return None
    # A date in a context may be a proxy, and every proxy looks iterable.
    return [given] if isinstance(given, str | datetime) else list(given)


def _moment(date: Any) -> str | None:
    return str(timezone.coerce_datetime(date).isoformat()) if date else None


def _first(found: list[Any]) -> Any:
    return found[0] if found else None


@dataclass(frozen=True)
class StoredInstance:
    """A task instance as the store had it when it was asked for."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    state: str | None
    try_number: int
    max_tries: int
    operator: str
    pool: str
    queue: str
    logical_date: datetime | None
    start_date: datetime | None
    end_date: datetime | None
    duration: float | None

    log_url = RuntimeTaskInstance.log_url

    def __repr__(self) -> str:
        return _name_of(self)

    @property
    def execution_date(self) -> datetime | None:
        return self.logical_date

    def current_state(self, session: Any = None) -> str | None:
        return InstanceMethods.current_state(self)

    def get_dagrun(self, session: Any = None) -> Any:
        return InstanceMethods.get_dagrun(self)

    def xcom_pull(self, *args: Any, **kwargs: Any) -> Any:
        names = ("dag_id", "run_id", "task_id", "map_index")
        fields: dict[str, Any] = {name: getattr(self, name) for name in names} | {"task": None}
        ti = RuntimeTaskInstance.model_construct(**fields)
        return ti.xcom_pull(*args, **kwargs)


class DatasetEvent(AssetEventDagRunReferenceResult):
    """An entry of `triggering_dataset_events`."""

    @property
    def dataset(self) -> Any:
        return self.asset

    @property
    def uri(self) -> str:
        return self.asset.uri


def naming_instance(text_of: Any) -> Any:
    """This is in the subject of an e-mail about a failure, where Airflow 3 lists every field."""

    def __str__(self: Any) -> str:
        return _name_of(self) if dialect.is_old() else str(text_of(self))

    return __str__


def _name_of(ti: Any) -> str:
    index = "" if ti.map_index in (None, -1) else f" map_index={ti.map_index}"
    return f"<TaskInstance: {ti.dag_id}.{ti.task_id} {ti.run_id}{index} [{ti.state}]>"


class InstanceMethods:
    """Added to the task instance of a context."""

    def current_state(self: Any, session: Any = None) -> str | None:
        found = _instances(self, task_ids=[self.task_id], map_index=self.map_index)
        return found[0].state if found else None

    def get_dagrun(self: Any, session: Any = None) -> Any:
        return _first(find_runs(self.dag_id, self.run_id))


class RunMethods:
    """Added to the SDK's `DagRun`."""

    def get_task_instances(self: Any, state: Any = None, session: Any = None) -> list[Any]:
        states = _listed(state)
        return [each for each in _instances(self) if not states or each.state in states]

    def get_task_instance(
        self: Any, task_id: str, session: Any = None, *, map_index: int = -1
    ) -> Any:
        return _first(_instances(self, task_ids=[task_id], map_index=map_index))

    def get_previous_dagrun(self: Any, state: str | None = None, session: Any = None) -> Any:
        before = _moment(self.logical_date or self.run_after)
        return _first(_runs(dag_ids=[self.dag_id], state=state, before=before, only_last=True))

    def get_state(self: Any) -> Any:
        return self.state


class DagQueries:
    """Added to `DAG`."""

    def get_last_dagrun(
        self: Any, session: Any = None, include_externally_triggered: bool = False
    ) -> Any:
        kinds = None if include_externally_triggered else _AUTOMATIC
        return _first(_runs(dag_ids=[self.dag_id], run_types=kinds, only_last=True))

    def get_dagrun(
        self: Any, execution_date: Any = None, run_id: str | None = None, session: Any = None
    ) -> Any:
        if not (execution_date or run_id):
            raise TypeError("get_dagrun() needs an execution_date or a run_id.")
        return _first(find_runs(self.dag_id, run_id, execution_date))

    def get_latest_execution_date(self: Any, session: Any = None) -> Any:
        run = self.get_last_dagrun(include_externally_triggered=True)
        return run and run.logical_date

    def get_active_runs(self: Any) -> list[Any]:
        return [run.logical_date for run in find_runs(self.dag_id, state="running")]
