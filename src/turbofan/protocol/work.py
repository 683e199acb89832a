"""What a worker and the scheduler say to each other.

An attempt is one process of one try. A try has several when it defers or is rescheduled.

    Start -> Claim -> Request* -> Finish -> Request* -> Gone
"""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from turbofan.core.outcomes import Outcome, TriggerOutcome
from turbofan.core.spec import AssetSpec, DagSource, RunSlot, ScheduleSpec, TriggerSpec
from turbofan.core.states import TaskState
from turbofan.procs.identity import ProcessId
from turbofan.protocol.dags import ParsedFile
from turbofan.protocol.messages import Order, Repeatable

STREAM_PREFIX = "turbofan_stream."
"""Starts the XCom and task state keys that belong to a stream and not to the user."""


class InstanceKey(Struct, frozen=True):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1


class WorkerInfo(Struct, frozen=True):
    id: str
    kind: Literal["server", "run", "remote"]
    """The worker inside `turbofan serve`, `turbofan run` or `turbofan worker`."""
    process: ProcessId
    queues: tuple[str, ...] = ()
    """A remote worker's queues."""
    lease_s: float = 30
    """After this long without contact, the scheduler takes the worker's attempts as lost."""
    dialect: int = 3
    """What a remote worker gives the DAG files that could be either Airflow's."""
    has_guest: bool = False
    """It hands its tasks to a test's process. See `bridge.testing`."""


class Welcome(Struct, frozen=True):
    now: datetime
    """The scheduler's clock, which the times in its orders are read against."""


class Hello(Repeatable[Welcome]):
    """Opens each of a worker's connections. The scheduler adopts what both sides know of,
    kills what only the worker knows of, and takes the rest as lost."""

    worker: WorkerInfo
    attempts: tuple[str, ...] = ()
    """Those whose `Gone` has not been acknowledged."""
    triggers: tuple[str, ...] = ()
    """Those whose `TriggerEnded` has not been acknowledged."""
    draining: bool = False


class Heartbeat(Repeatable[None]):
    pass


class Draining(Repeatable[None]):
    """The worker wants no new work."""


class Goodbye(Repeatable[None]):
    """The worker has no process left and will not be back."""


class Start(Order):
    """Holds nothing secret, since it may pass through a broker."""

    attempt: str
    key: InstanceKey
    try_number: int
    queue: str
    source: DagSource
    fresh_after: datetime
    """No parse that began before this may be used."""
    ready_at: datetime
    sent_at: datetime
    reuse_process: bool = False
    checks_graph: bool = False
    """The run is just starting, so a `CheckGraph` must go before the claim."""
    is_last: bool = False
    """Nothing else of its DAG is expected to need the parse. A wrong guess only costs time."""
    digest: str | None = None
    """That of the run's version, if the graph is to be checked and the scheduler knows it."""


class CheckGraph(Repeatable[None]):
    """The attempt's DAG as its parse made it. If the run moves to that, the claim is refused."""

    attempt: str
    file: ParsedFile | None
    """`None` if it has the digest that the `Start` gave."""


class Grant(Struct, frozen=True):
    ti: dict[str, Any]
    """The SDK's `TaskInstance`."""
    context: dict[str, Any]
    """The SDK's `TIRunContext`."""
    start_date: datetime
    prefetched: list[tuple[dict[str, Any], dict[str, Any]]] = []
    """Requests and their replies, each of which spares a round trip before the task's code."""


class Claim(Repeatable[Grant]):
    """Asks to run an attempt or a callback now. Raises `Stale` if it must not run."""

    attempt: str
    process: ProcessId | None = None


class Request(Repeatable[dict[str, Any] | None]):
    """A request of the SDK's supervisor protocol, answered with the SDK's reply body.

    `attempt` is the id of an attempt, a trigger or a callback. It is `None` for a parse, which
    may only use Variables and Connections. A missing thing is an `ErrorResponse` body, as the
    SDK expects; a refusal is raised, and belongs in the frame's error.
    """

    attempt: str | None
    body: dict[str, Any]


class Startup(Struct, frozen=True):
    """Where the time went between a task being ready and its first line."""

    queued_ms: float
    bundle_prepare_ms: float
    dag_file_parse_ms: float
    spawn_ms: float
    warm: bool
    cold_reason: str | None = None
    slowest: tuple[str, ...] = ()
    """What made a slow parse slow, each with its time."""
    failed_phase: str | None = None
    import_ms: float = 0
    """The task's own imports, most of which come after its first line."""


class Started(Repeatable[None]):
    attempt: str
    startup: Startup
    is_correction: bool = False


class Finish(Repeatable[None]):
    """The task reported its outcome. Its process may still be running callbacks."""

    attempt: str
    outcome: Outcome
    rendered_map_index: str | None = None
    ran_hooks: bool = True
    """False when the worker reports for a process that will run no callback itself."""
    result: dict[str, Any] | None = None
    """The `SetXCom` of the return value, here to share the commit. If it is refused, so is this
    message, and the task reports a failure instead."""


class Gone(Repeatable[None]):
    """No process of the attempt is left, so its slots are free.

    Without a `Finish`, a claimed attempt is a failed try and an unclaimed one is queued again.
    """

    attempt: str
    cause: str = "its process ended without a result"
    is_returned: bool = False
    """A callback was stopped before it began, so it is due again even if it was claimed."""


class Kill(Order):
    """SIGTERM, so that `on_kill` runs, and SIGKILL after a grace period. Answered by `Gone`."""

    attempt: str
    cause: str


class StartTrigger(Order):
    trigger: str
    key: InstanceKey
    try_number: int
    source: DagSource
    spec: TriggerSpec
    grant: Grant
    params: dict[str, Any] = {}
    """The defaults of the DAG's params, for `spec.template_fields`."""
    watched: tuple[AssetSpec, ...] = ()
    """Set for an asset watcher, which runs past its first event. It has no task instance, so
    `key` has only a DAG and the watcher's name, and `grant` is empty."""


class StopTrigger(Order):
    trigger: str
    cancelled: bool
    """A user ended the task, so the trigger's `on_kill` runs."""


class TriggerEnded(Repeatable[None]):
    trigger: str
    outcome: TriggerOutcome


class RunCallback(Order):
    """Run the callbacks, e-mail and listeners of a state that no task process saw.

    The worker claims it, so that it runs at most once, and ends it with `Gone`. For a run,
    `of_run` is set, and `key` names the task whose context the callback gets.
    """

    callback: str
    key: InstanceKey
    try_number: int
    source: DagSource
    fresh_after: datetime
    of_run: bool
    state: str
    cause: str
    is_mark: bool = False
    """Someone set the task's state. As in Airflow, only listeners hear of that."""
    facts: dict[str, Any] = {}
    """More about a run than its grant holds. See `bridge.task.run_model`."""


MAX_DUE_SLOTS = 10_000


class NextSlot(Struct, frozen=True, tag=True):
    """The run that follows `last`; none when the schedule is over."""

    last: RunSlot | None
    changed_at: datetime | None = None
    """When the schedule was changed. Without catch-up, what was due before then is passed over."""
    due_by: datetime | None = None
    """With catch-up, also give the runs after it that are due by then, up to `MAX_DUE_SLOTS`."""


class ManualSlot(Struct, frozen=True, tag=True):
    """The data interval of a run that is triggered by hand."""

    logical_date: datetime


class SlotsBetween(Struct, frozen=True, tag=True):
    """The first `limit` runs whose logical dates lie in this closed range."""

    start: datetime
    end: datetime
    limit: int
    after: RunSlot | None = None
    """The last run of an earlier answer, to go on from."""


class Plan(Order):
    """A question for a DAG's timetable. Answered by `Planned`."""

    plan: int
    schedule: ScheduleSpec
    question: NextSlot | ManualSlot | SlotsBetween


class Planned(Repeatable[None]):
    plan: int
    slots: tuple[RunSlot, ...] = ()
    error: str | None = None


class InstanceChange(Struct, frozen=True):
    key: InstanceKey
    state: TaskState
    try_number: int
    cause: str


class Changes(Order):
    """Tells `turbofan run` what one commit changed in its runs."""

    instances: tuple[InstanceChange, ...]
    dropped: tuple[InstanceKey, ...] = ()
    """Placeholders of mapped tasks that have now expanded."""
