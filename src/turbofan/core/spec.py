"""A DAG as plain, immutable data. The bridge makes specs, and the store keeps them as JSON."""

from __future__ import annotations

import sys
from datetime import datetime
from typing import Annotated, Any, Literal, dataclass_transform

from msgspec import Meta, Struct

DEFAULT_POOL = "default_pool"

# What the store can hold. Reading a spec checks these, so a DAG past them is refused by name.
Whole = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Name = Annotated[str, Meta(max_length=256)]
Slots = Annotated[int, Meta(ge=1, le=2**31 - 1)]

Dialect = Literal[2, 3]
"""The Airflow whose meaning a DAG has."""

DIALECT_DOUBT = (
    "This DAG gets Airflow 3's dates, which differ from Airflow 2's, and other files of its bundle "
    "are written for Airflow 2. Set TURBOFAN_DIALECT to 2 or 3, whichever it was written for."
)

TriggerRule = Literal[
    "all_success",
    "all_failed",
    "all_done",
    "all_done_min_one_success",
    "all_done_setup_success",
    "all_skipped",
    "always",
    "none_failed",
    "none_failed_min_one_success",
    "none_skipped",
    "one_done",
    "one_failed",
    "one_success",
]


@dataclass_transform(frozen_default=True)
class Spec(Struct, frozen=True, omit_defaults=True):
    pass


class Output(Spec, tag=True):
    """The length of a task's return value or, for a mapped task, its number of results."""

    task_id: str


class Combined(Spec, tag=True):
    """A cross product, a concatenation, or a zip without or with a fill value."""

    how: Literal["product", "sum", "shortest", "longest"]
    parts: tuple[Length, ...]


Length = int | Output | Combined
"""How many instances a mapped task has."""


class TriggerSpec(Spec):
    """A trigger to wait for and the method to resume in. Arguments are in the SDK's serde form."""

    classpath: str
    kwargs: Any
    next_method: str
    next_kwargs: Any = None
    timeout_s: float | None = None
    template_fields: tuple[str, ...] = ()
    """With `start_from_trigger`, the arguments that are rendered before the trigger runs."""


class StepSpec(Spec):
    """A task of a streamed task group."""

    name: str
    pools: dict[Name, Slots]
    operator: str = ""


class StreamSpec(Spec):
    concurrency: int = 1
    steps: tuple[StepSpec, ...] = ()
    """Of a pipeline, in topological order."""
    inputs: tuple[str, ...] = ()
    """The tasks that its items come from."""
    eager_input: str | None = None
    """The task that need only be running for the stream to start."""


class AssetSpec(Spec):
    """An asset, an alias, or a reference to an asset by its name or URI alone."""

    kind: Literal["asset", "alias", "name_ref", "uri_ref"]
    name: str = ""
    uri: str = ""
    group: str = ""
    extra: dict[str, Any] = {}


class AssetCondition(Spec):
    how: Literal["all", "any"]
    assets: tuple[AssetSpec, ...] = ()
    nested: tuple[AssetCondition, ...] = ()


class ExternalTask(Spec):
    """What an `ExternalTaskMarker` names."""

    dag_id: str = ""
    task_id: str = ""
    logical_date: str | None = None
    """`None` is that of the marker's own run."""
    recursion_depth: int = 10
    is_rendered: bool = False
    """The first three are templates or mapped, so only an instance that has run knows them."""


class TaskSpec(Spec):
    task_id: str
    upstream: tuple[str, ...] = ()
    trigger_rule: TriggerRule = "all_success"

    pool: Name = DEFAULT_POOL
    pool_slots: Slots = 1
    further_pools: dict[Name, Slots] = {}
    priority: int = 1
    """`priority_weight` after `weight_rule`."""
    own_priority: int | None = None
    """Its `priority_weight` alone, if `priority` has those of its relatives added to it."""
    queue: Name = "default"
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None

    retries: int = 0
    retry_delay_s: Finite = 300
    retry_backoff: Finite = 0
    """The multiplier of `retry_exponential_backoff`; 0 and 1 keep the delay constant."""
    max_retry_delay_s: Finite = 86_400
    """The smaller of `max_retry_delay` and `[core] max_task_retry_delay`."""

    depends_on_past: bool = False
    wait_for_downstream: bool = False
    ignore_first_depends_on_past: bool = False
    start_date: datetime | None = None
    end_date: datetime | None = None

    is_setup: bool = False
    is_teardown: bool = False
    on_failure_fail_dagrun: bool = False
    setups: tuple[str, ...] = ()
    """The setup tasks in whose scope this task is, direct parents included."""

    length: Length | None = None
    """Set for a mapped task, and for each task of a mapped group."""
    mapped_group: str | None = None
    stream: StreamSpec | None = None

    is_empty: bool = False
    """Needs no process: an `EmptyOperator` with no callbacks, inlets or outlets."""
    is_held: bool = False
    """Its instances stay as they are, because a test is running another task of the run."""
    can_skip: bool = False
    """A branch, a short circuit or another operator that can skip the tasks after it."""
    start_trigger: TriggerSpec | None = None
    """With `start_from_trigger`, what each try waits for before it gets a process."""
    has_failure_hooks: bool = False
    """A callback, an e-mail or a listener must hear of a try whose process died."""
    has_success_hooks: bool = False
    """A callback or a listener must hear of a success or a skip that a trigger decided."""
    clears: ExternalTask | None = None
    """Clearing this task clears that one too."""
    reuse_process: bool = False
    inlets: tuple[AssetSpec, ...] = ()
    outlets: tuple[AssetSpec, ...] = ()

    operator: str = ""
    group: str | None = None
    """The id of the innermost task group."""
    details: dict[str, Any] = {}
    """For display only, under the field names of the REST API's `TaskResponse`."""

    @property
    def pools(self) -> dict[str, int]:
        """The slots that an instance needs to start, by pool."""
        return {self.pool: self.pool_slots, **self.further_pools}

    def pools_of_step(self, name: str) -> dict[str, int]:
        """The slots that an item of a stream needs in this step, by pool."""
        steps = self.stream.steps if self.stream else ()
        return next((step.pools for step in steps if step.name == name), self.pools)

    def all_needs(self) -> list[tuple[str, int]]:
        """Each pool and number of slots that it, or one of its steps, can wait for."""
        steps = self.stream.steps if self.stream else ()
        return [*self.pools.items(), *(need for step in steps for need in step.pools.items())]


class GroupSpec(Spec):
    group_id: str
    label: str
    parent: str | None = None
    tooltip: str = ""
    is_mapped: bool = False


class ParamSpec(Spec):
    schema: dict[str, Any] = {}
    description: str | None = None
    has_default: bool = False
    default: Any = None
    holds_secret: bool = False
    """The default contains a secret that the file read, such as a Connection's password."""


class ScheduleSpec(Spec):
    timetable: dict[str, Any] = {}
    """Airflow's encoding of the timetable. Only the bridge reads it."""
    summary: str | None = None
    description: str = ""
    is_timed: bool = False
    """The timetable makes runs by itself as time passes."""
    is_continuous: bool = False
    """Each run is due as soon as the one before has ended."""
    has_intervals: bool = False
    """A manual run's data interval must be asked of the timetable; else it is an instant."""
    catchup: bool = False
    start_date: datetime | None = None
    end_date: datetime | None = None
    """These two bound the timetable, and take the tasks' own dates into account."""
    timezone: str = "UTC"
    assets: AssetCondition | None = None


class AlarmSpec(Spec):
    """A callback for a run that is late. See `core.alarms`."""

    name: str
    """The callback gets this in place of a state."""
    start: Literal["queued_at", "logical_date", "data_interval_end"]
    delay_s: Finite
    task_ids: tuple[str, ...] = ()
    """These must have succeeded or been skipped by then. With none, the run must have ended."""
    run_types: tuple[str, ...] | None = None


class WatcherSpec(Spec):
    """A trigger whose events update an asset. Its arguments are in the SDK's serde form."""

    name: str
    asset: AssetSpec
    classpath: str
    kwargs: Any


class DeadlineSpec(Spec):
    """One of Airflow's deadline alerts. See `scheduler.runs.deadlines`."""

    reference: Literal["queued_at", "logical_date", "fixed", "average_runtime", "custom"]
    reference_type: str
    """Airflow's name for it."""
    interval_s: Finite | None
    """`None` if a Variable holds it."""
    name: str | None = None
    fixed_at: datetime | None = None
    max_runs: Whole = 0
    min_runs: Whole = 0
    """These two are for the average."""


class EdgeLabel(Spec):
    """Each end is the id of a task or of a group."""

    source: str
    target: str
    text: str


class DagLink(Spec):
    """A DAG that one of this DAG's tasks triggers or waits for."""

    kind: Literal["trigger", "sensor"]
    dag_id: str


class DagSpec(Spec):
    dag_id: str
    tasks: tuple[TaskSpec, ...] = ()
    """In topological order."""
    groups: tuple[GroupSpec, ...] = ()
    schedule: ScheduleSpec = ScheduleSpec()
    params: dict[str, ParamSpec] = {}

    max_active_runs: Whole = 16
    max_active_tasks: int = 16
    max_consecutive_failed_runs: Whole = 0
    run_timeout_s: float | None = None
    fail_fast: bool = False
    is_paused_upon_creation: bool = True
    allowed_run_types: tuple[str, ...] | None = None
    hooked_states: tuple[Literal["running", "success", "failed"], ...] = ()
    """The run states that a DAG callback or a listener must hear of."""
    alarms: tuple[AlarmSpec, ...] = ()
    deadlines: tuple[DeadlineSpec, ...] = ()
    watchers: tuple[WatcherSpec, ...] = ()

    dialect: Dialect = 3
    needs_dialect: bool = False
    """Neither its file nor `TURBOFAN_DIALECT` gives one, and dialect 2 would give other runs."""
    warnings: tuple[str, ...] = ()
    """What in its source would fail only when it runs."""
    is_altered: bool = False
    """A command has left out or waived some tasks, so no parse gives this graph."""

    edge_labels: tuple[EdgeLabel, ...] = ()
    links: tuple[DagLink, ...] = ()
    display_name: str | None = None
    description: str | None = None
    doc_md: str | None = None
    tags: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()
    details: dict[str, Any] = {}
    """For display only, under the field names of the REST API's `DAGDetailsResponse`."""

    def warnings_in(self, bundle_has_dialect_2: bool) -> tuple[str, ...]:
        is_in_doubt = self.needs_dialect and bundle_has_dialect_2
        return (DIALECT_DOUBT, *self.warnings) if is_in_doubt else self.warnings

    def reruns_on_latest(self, default: bool) -> bool:
        """Whether a cleared run moves to its bundle's newest commit, if the user does not say."""
        return bool(self.details.get("rerun_with_latest_version", default))

    def tasks_of_group(self, group_id: str) -> list[str] | None:
        """The tasks in a group and in the groups inside it; `None` if there is no such group."""
        parents = {group.group_id: group.parent for group in self.groups}

        def is_inside(group: str | None) -> bool:
            return group is not None and (group == group_id or is_inside(parents.get(group)))

        if group_id not in parents:
            return None
        return [task.task_id for task in self.tasks if is_inside(task.group)]


class DagSource(Spec):
    """Where a DAG file is."""

    bundle_name: str
    file: str
    """Relative to the bundle's folder."""
    bundle_version: str | None = None
    root: str | None = None
    """The folder itself, for a bundle that Airflow's settings do not list."""


class RunSlot(Spec):
    """One run of a schedule."""

    run_after: datetime
    logical_date: datetime | None = None
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
