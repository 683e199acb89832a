"""What the CLI, the API and the web UI ask of the scheduler.

A command that cannot be applied raises `Invalid`, `NotFound` or `Conflict`, and changes nothing.
"""

from datetime import datetime
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from turbofan.core.reasons import Reason, Ref, Waiter
from turbofan.core.spec import RunSlot
from turbofan.core.states import RunState, RunType, TaskState
from turbofan.protocol.messages import Change, Repeatable, RepeatableChange

TEST_USER = "dag_test"
"""Who triggers a test's run, as in Airflow."""


class TriggerRun(Change[str]):
    """Replies with the run's id. Sent by `turbofan run`, it makes a run that only it executes."""

    dag_id: str
    run_id: str | None = None
    logical_date: datetime | None = None
    data_interval: tuple[datetime, datetime] | None = None
    run_after: datetime | None = None
    conf: dict[str, Any] = {}
    note: str | None = None
    user: str | None = None
    run_type: RunType = RunType.MANUAL
    triggered_by: Literal["cli", "rest_api", "ui", "operator", "test"] = "cli"
    only_task: str | None = None
    """`tasks test`: run this task alone, whatever its dependencies."""
    only_map_index: int = -1
    xcoms_from: str | None = None
    """With `only_task`: the run whose other tasks' XComs it sees."""
    fresh_after: datetime | None = None
    """`turbofan run`: when the command began, which lets the run use its first parse."""


class AwaitRun(Repeatable[RunState]):
    """Replies when the run has finished and its processes are gone."""

    dag_id: str
    run_id: str


class AwaitOwnRuns(Repeatable[None]):
    """Replies when the sender, a `turbofan run`, has no run or callback left."""


class Selection(Struct, frozen=True):
    """Task instances of some runs of one DAG."""

    dag_id: str
    run_ids: tuple[str, ...]
    tasks: tuple[tuple[str, int | None], ...] | None = None
    """Task ids, each with one map index or `None` for all of them. `None` is every task."""
    upstream: bool = False
    downstream: bool = False


class Touched(Struct, frozen=True):
    ref: Ref
    state: TaskState
    """Its state before the command."""
    count: int = 1
    new_in: int | None = None
    """Of an instance that a clear adds to its run: the id of the DAG version that has it."""
    is_side_effect: bool = False
    """It was not chosen, and is not marked. It gets to run because the run goes on."""

    @property
    def is_new(self) -> bool:
        return self.new_in is not None


DryRun = bool | Literal["counts"]
"""With "counts", one instance stands for all of its task that are in its state. That is quick
however wide the maps are."""


class ClearTasks(Change[list[Touched]]):
    """Replies with all that will run, in other DAGs too."""

    selection: Selection
    only_failed: bool = False
    """Includes what a stopped run left undone, and keeps the finished items of streams."""
    only_running: bool = False
    retry_failed_items: bool = False
    """The named tasks are streams. They and those that they feed keep their finished items."""
    latest_version: bool | None = None
    """Whether the runs move to their DAG's newest version. With `None`, a run of a plain folder
    does, and `rerun_with_latest_version` decides for one that is pinned to a commit."""
    refuse_if_running: bool = False
    previewed_new_tasks: frozenset[str] | None = None
    """The new tasks that the user was shown. Any other is a conflict."""
    dry_run: DryRun = False


class MarkTasks(Change[list[Touched]]):
    """Also clears the tasks downstream that had failed because of these."""

    selection: Selection
    state: Literal["success", "failed", "skipped"]
    dry_run: DryRun = False
    only_unfinished: bool = False
    """A cancel, which leaves alone the instances that have ended."""


class MarkRun(Change[list[Touched]]):
    """Marking a run as failed cancels it."""

    dag_id: str
    run_id: str
    state: Literal["success", "failed", "queued"]
    dry_run: DryRun = False
    only_unfinished: bool = False
    """A cancel, for which a run that has ended is a conflict."""


class SetNote(RepeatableChange[None]):
    ref: Ref
    note: str | None


class DeleteRuns(Change[None]):
    """Deletes runs with their XComs and logs. A running one is a conflict."""

    dag_id: str
    run_ids: tuple[str, ...]


class DeleteDag(Change[None]):
    dag_id: str


class SetPaused(RepeatableChange[None]):
    dag_ids: tuple[str, ...]
    is_paused: bool


class PoolSettings(Struct, frozen=True):
    name: str
    slots: int
    """-1 is unlimited, and 0 holds everything."""
    description: str | None = None
    include_deferred: bool = False
    rate: str | None = None
    """The most starts of tasks and items, like "50/s"."""


class PutPools(Change[None]):
    """Creates pools, all or nothing. One that exists keeps its rate, unless it is given "none"."""

    pools: tuple[PoolSettings, ...]
    if_exists: Literal["fail", "overwrite", "resize"] = "overwrite"


class EditPool(Change[None]):
    name: str
    new_name: str | UnsetType = UNSET
    slots: int | UnsetType = UNSET
    description: str | UnsetType | None = UNSET
    include_deferred: bool | UnsetType = UNSET
    rate: str | UnsetType | None = UNSET


class DeletePool(Change[None]):
    name: str


class PoolEntry(Struct, frozen=True):
    ref: Ref
    slots: int
    state: TaskState
    count: int = 1
    """How many instances of a mapped task wait here. `ref` is the first."""
    reason: Reason | None = None


class PoolUse(Struct, frozen=True):
    name: str
    settings: PoolSettings | None
    """`None` for a pool that tasks name but that does not exist."""
    occupied_slots: int
    running_slots: int
    queued_slots: int
    deferred_slots: int
    scheduled_slots: int
    waiting_tasks: int
    holders: tuple[PoolEntry, ...] = ()
    waiters: tuple[PoolEntry, ...] = ()
    """In the order in which they will start."""
    history: tuple[tuple[datetime, int], ...] = ()
    """The peak use in each minute of the last hour, as far as this scheduler has seen it."""
    slowed_to: float | None = None
    """The starts a second that a back-off allows."""
    paused_until: datetime | None = None


class GetPools(Repeatable[list[PoolUse]]):
    name: str | None = None
    detail: bool = False
    """Include the history, and the first 100 holders and waiters."""


class CountDueRuns(Repeatable[int]):
    """How many runs a DAG's schedule has yet to start at this time, up to `MAX_DUE_SLOTS`."""

    dag_id: str
    at: datetime


class Why(Repeatable[list[Waiter]]):
    dag_id: str
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None


class WhyAll(Repeatable[list[Waiter]]):
    """Of every DAG, without the tasks that only wait for those before them."""


class Histogram(Struct):
    bounds_s: tuple[float, ...]
    counts: list[int]
    """One for each bound and one for the rest; not cumulative."""
    sum_s: float = 0


class DagStats(Struct):
    """Of a DAG's runs, without those of `turbofan run`."""

    finished: dict[str, int] = {}
    duration_s: float = 0
    """Of all the finished ones."""
    unfinished: dict[str, int] = {}


class Stats(Struct, frozen=True):
    """Counted since this scheduler took the lease."""

    runs: dict[str, int]
    """Unfinished runs by state."""
    tasks: dict[str, int]
    """Their unfinished task instances by state."""
    finished_tasks: dict[str, int]
    finished_runs: dict[str, int]
    histograms: dict[str, Histogram]
    """task_wait, task_duration, run_wait, run_duration and startup_PHASE."""
    callback_failures: dict[str, int] = {}
    """By their kind."""
    dags: dict[str, DagStats] = {}


class GetStats(Repeatable[Stats]):
    pass


class WorkerStatus(Struct, frozen=True):
    id: str
    kind: str
    hostname: str
    pid: int
    queues: tuple[str, ...]
    connected: bool
    draining: bool
    attempts: int
    triggers: int
    seen_at: datetime


class GetWorkers(Repeatable[list[WorkerStatus]]):
    pass


class BackfillPlan(Struct, frozen=True):
    backfill_id: int | None
    """`None` for a dry run."""
    slots: tuple[RunSlot, ...]
    """The runs that it creates or runs again, in the order in which they will start."""
    goes_on_after: RunSlot | None = None
    """Set if the range is too long for one reply, so that `slots` covers only its earliest part."""


class CreateBackfill(Change[BackfillPlan]):
    dag_id: str
    from_date: datetime
    to_date: datetime
    reprocess_behavior: Literal["none", "failed", "completed"] = "none"
    max_active_runs: int = 10
    run_backwards: bool = False
    conf: dict[str, Any] = {}
    user: str | None = None
    dry_run: bool = False
    after: RunSlot | None = None
    """For a dry run: the `goes_on_after` of the previous reply."""


class ControlBackfill(Change[None]):
    """After a cancel, the runs that have started go on, and the others stay as they were."""

    backfill_id: int
    action: Literal["pause", "unpause", "cancel"]


class PastRun(Struct, frozen=True):
    run_id: str
    run_type: RunType
    state: Literal["success", "failed"]
    slot: RunSlot
    start_date: datetime | None = None
    end_date: datetime | None = None
    conf: dict[str, Any] = {}
    tasks: tuple[tuple[str, int, TaskState], ...] = ()
    """Task id, map index and state, for `depends_on_past`."""


class ImportDag(RepeatableChange[int]):
    """History from another engine. The schedule goes on after the last scheduled run.

    Replies with the number of runs that were new.
    """

    dag_id: str
    is_paused: bool
    runs: tuple[PastRun, ...] = ()
    last_scheduled: RunSlot | None = None
