"""The read-only methods of Airflow 2's database models. The scheduler answers them.

Each takes a `session`, as it did, and ignores it.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from airflow.sdk import timezone
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import AssetEventDagRunReferenceResult
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2 import dialect, gone
from turbofan.protocol.commands import TEST_USER

_EXTERNAL = ("manual", "operator_triggered")
_AUTOMATIC = ("scheduled", "backfill", "asset_triggered")
_DATES = ("logical_date", "start_date", "end_date", "queued_at", "queued_dttm", "updated_at")
_RUN_COLUMNS = ("id", "queued_at", "updated_at")
_INSTANCE_COLUMNS = (
    *("custom_operator_name", "note", "operator_name", "pid", "pool_slots", "priority_weight"),
    *("queued_dttm", "task_display_name", "updated_at"),
)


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


def ask_for_rows(kind: str, **fields: Any) -> list[dict[str, Any]]:
    """With their dates as dates."""
    return [
        row | {name: timezone.coerce_datetime(row[name]) for name in _DATES if name in row}
        for row in ask(kind, **fields)
    ]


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
        logical_dates=dates and [moment(date) for date in dates],
        state=state,
        run_types=[
            kind
            for kind in (*_EXTERNAL, *_AUTOMATIC)
            if external_trigger in (None, kind in _EXTERNAL)
            and run_type in (None, kind, _OLD_RUN_TYPES.get(kind))
            and not (no_backfills and kind == "backfill")
        ],
        earliest=moment(execution_start_date or logical_start_date),
        latest=moment(execution_end_date or logical_end_date),
    )


def finding_runs(_: Any) -> Any:
    return staticmethod(find_runs)


def _runs(**filters: Any) -> list[Any]:
    return [with_old_type(sdk.DagRun.model_validate(run)) for run in ask("FindRuns", **filters)]


def _instances(run: Any, **filters: Any) -> list["StoredInstance"]:
    rows = ask_for_rows("FindInstances", dag_id=run.dag_id, run_id=run.run_id, **filters)
    return [StoredInstance(dag_id=run.dag_id, **row) for row in rows]


def stored(ti: Any) -> Any:
    return _first(_instances(ti, task_ids=[ti.task_id], map_index=ti.map_index))


def _previous(ti: Any, state: str | None = None) -> Any:
    """The state is that of the earlier run, not of the instance."""
    run = ti.get_dagrun().get_previous_dagrun(state)
    return run and run.get_task_instance(ti.task_id)


def _listed(given: Any) -> list[Any] | None:
    if given is None:
        return None
    # A date in a context may be a proxy, and every proxy looks iterable.
    return [given] if isinstance(given, str | datetime) else list(given)


def moment(date: Any) -> str | None:
    return str(timezone.coerce_datetime(date).isoformat()) if date else None


def _first(found: list[Any]) -> Any:
    return found[0] if found else None


class InstanceMethods:
    """Added to the task instance of a context, and inherited by a stored one."""

    def current_state(self: Any, session: Any = None) -> str | None:
        return getattr(stored(self), "state", None)

    def refresh_from_db(self: Any, session: Any = None, lock_for_update: bool = False) -> None:
        if row := stored(self):
            self.state = row.state and sdk.TaskInstanceState(row.state)
            for name in ("try_number", "max_tries", "hostname", "start_date", "end_date"):
                setattr(self, name, getattr(row, name))

    def get_dagrun(self: Any, session: Any = None) -> Any:
        return _first(find_runs(self.dag_id, self.run_id))

    def get_previous_execution_date(self: Any, state: Any = None, session: Any = None) -> Any:
        return (ti := _previous(self, state)) and ti.logical_date

    def get_previous_start_date(self: Any, state: Any = None, session: Any = None) -> Any:
        return (ti := _previous(self, state)) and ti.start_date

    @property
    def key(self: Any) -> Any:
        from airflow.models.taskinstancekey import TaskInstanceKey

        names = TaskInstanceKey._fields
        return TaskInstanceKey(*(getattr(self, name) for name in names))

    dag_run = property(lambda ti: ti.get_dagrun())
    log = logging.getLogger("airflow.task")
    next_try_number = property(lambda ti: ti.try_number + 1)
    prev_attempted_tries = property(lambda ti: ti.try_number)
    previous_start_date_success = property(lambda ti: ti.get_previous_start_date("success"))
    previous_ti = property(_previous)
    previous_ti_success = property(lambda ti: _previous(ti, "success"))


@dataclass
class StoredInstance(InstanceMethods):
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
    hostname: str
    pid: int | None
    operator_name: str
    task_display_name: str
    pool_slots: int
    priority_weight: int
    queued_dttm: datetime | None
    updated_at: datetime
    rendered_map_index: str | None
    note: str | None
    task: Any = None

    log_url = RuntimeTaskInstance.log_url
    mark_success_url = RuntimeTaskInstance.mark_success_url

    def __repr__(self) -> str:
        return _name_of(self)

    def __hash__(self) -> int:
        return hash((self.dag_id, self.run_id, self.task_id, self.map_index))

    def __getattr__(self, name: str) -> Any:
        gone.refuse(name, "task_instance", "queried_instance")
        return object.__getattribute__(self, name)

    @property
    def execution_date(self) -> datetime | None:
        return self.logical_date

    @property
    def custom_operator_name(self) -> str | None:
        return None if self.operator_name == self.operator else self.operator_name

    def refresh_from_db(self, session: Any = None, lock_for_update: bool = False) -> None:
        vars(self).update(vars(stored(self) or self), task=self.task)

    def get_previous_ti(self, state: Any = None, session: Any = None) -> Any:
        return _previous(self, state)

    def get_previous_dagrun(self, state: Any = None, session: Any = None) -> Any:
        return self.get_dagrun().get_previous_dagrun(state)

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


def naming_run(text_of: Any) -> Any:
    """An alert may quote the run, where Airflow 3 lists every field, the run's conf included."""

    def __str__(self: Any) -> str:
        if not dialect.is_old():
            return str(text_of(self))
        return (
            f"<DagRun {self.dag_id} @ {self.logical_date}: {self.run_id}, state:{self.state}, "
            f"queued_at: {self.queued_at}. externally triggered: {self.external_trigger}>"
        )

    return __str__


def with_instance_columns(look_up: Any) -> Any:
    def __getattr__(self: Any, name: str) -> Any:
        if name in _INSTANCE_COLUMNS:
            return getattr(stored(self), name, None)
        gone.refuse(name, "task_instance")
        return look_up(self, name)

    return __getattr__


def with_run_columns(look_up: Any) -> Any:
    def __getattr__(self: Any, name: str) -> Any:
        if name in _RUN_COLUMNS:
            rows = ask_for_rows("FindRunColumns", dag_id=self.dag_id, run_id=self.run_id)
            return rows[0][name] if rows else None
        gone.refuse(name, "dag_run")
        return look_up(self, name)

    return __getattr__


def giving_stored_instance(get_previous: Any) -> Any:
    """Airflow 3 gives a summary, which has no XComs and no `execution_date`."""

    def get_previous_ti(self: Any, *args: Any, **kwargs: Any) -> Any:
        method = StoredInstance.get_previous_ti if dialect.is_old() else get_previous
        return method(self, *args, **kwargs)

    return get_previous_ti


def _name_of(ti: Any) -> str:
    index = "" if ti.map_index in (None, -1) else f" map_index={ti.map_index}"
    return f"<TaskInstance: {ti.dag_id}.{ti.task_id} {ti.run_id}{index} [{ti.state}]>"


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
        before = moment(self.logical_date or self.run_after)
        return _first(_runs(dag_ids=[self.dag_id], state=state, before=before, only_last=True))

    def get_state(self: Any) -> Any:
        return self.state

    def refresh_from_db(self: Any, session: Any = None) -> None:
        for row in find_runs(self.dag_id, self.run_id):
            for name in ("state", "start_date", "end_date", "clear_number", "note"):
                setattr(self, name, getattr(row, name))

    @property
    def external_trigger(self: Any) -> bool:
        """A test's own run has none, so it gets the `prev_ds` and `next_ds` of its schedule."""
        is_of_test = self.triggering_user_name == TEST_USER
        return self.run_type in _EXTERNAL and not (
            is_of_test and self.run_type is sdk.DagRunType.MANUAL
        )

    is_backfill = property(lambda run: run.run_type == "backfill")
    task_instances = property(lambda run: run.get_task_instances())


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

    def get_num_active_runs(
        self: Any, external_trigger: Any = None, only_running: bool = True, session: Any = None
    ) -> int:
        return sum(
            len(find_runs(self.dag_id, state=state, external_trigger=external_trigger))
            for state in (["running"] if only_running else ["running", "queued"])
        )

    def has_dag_runs(
        self: Any, session: Any = None, include_externally_triggered: bool = True
    ) -> bool:
        return self.get_last_dagrun(None, include_externally_triggered) is not None

    def get_dagruns_between(
        self: Any, start_date: Any, end_date: Any, session: Any = None
    ) -> list[Any]:
        return find_runs(self.dag_id, logical_start_date=start_date, logical_end_date=end_date)

    def get_task_instances(
        self: Any,
        start_date: Any = None,
        end_date: Any = None,
        state: Any = None,
        session: Any = None,
    ) -> list[Any]:
        today = timezone.utcnow().replace(hour=0, minute=0, second=0, microsecond=0)
        runs = self.get_dagruns_between(start_date or today - timedelta(days=30), end_date)
        return [ti for run in runs for ti in run.get_task_instances(state)]

    def get_is_paused(self: Any, session: Any = None) -> bool | None:
        return _flag(self, "is_paused")

    def get_is_active(self: Any, session: Any = None) -> bool | None:
        return _flag(self, "is_active")

    is_paused = property(lambda dag: dag.get_is_paused())
    latest_execution_date = property(lambda dag: dag.get_latest_execution_date())


def _flag(dag: Any, name: str) -> bool | None:
    return next((row[name] for row in ask("FindDag", dag_id=dag.dag_id)), None)
