"""What a running stream tells and asks the scheduler. It travels as the body of a `Request`."""

from datetime import datetime

from msgspec import Struct

from turbofan.core.demands import Allowance, Demand
from turbofan.core.states import TaskState


class StepProgress(Struct, frozen=True, omit_defaults=True):
    name: str
    """Empty for the one step of a stream that is no pipeline."""
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    upstream_failed: int = 0
    running: int = 0
    queued: int = 0
    """The items that are ready for it."""
    slowed_to: float | None = None
    """The starts a second that a back-off allows."""
    paused_until: datetime | None = None


class Progress(Struct, frozen=True):
    total: int | None
    """`None` while the input is still being made."""
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    running: int = 0
    rate: float = 0
    """Items a second, lately."""
    steps: tuple[StepProgress, ...] = ()
    shards: int = 1
    input_size: int | None = None
    """Of all shards together."""


class FailureReport(Struct, frozen=True):
    item: int
    try_number: int
    input: str
    """Masked, like the error."""
    error: str
    step: str = ""


class ReportStream(Struct, frozen=True, tag=True, omit_defaults=True):
    """Only what has changed is set. Applying a report twice does no harm."""

    checkpoints: dict[str, str] = {}
    """Task state, which so costs no transaction of its own."""
    progress: Progress | None = None
    settled: bool = False
    """The progress is final: no retry will change it."""
    replace_failures: bool = False
    """The failed items that are stored so far go first."""
    failures: tuple[FailureReport, ...] = ()
    recovered: tuple[int, ...] = ()
    demands: tuple[Demand, ...] = ()
    """One for each step, or none."""
    input_digest: str | None = None
    """Of the input that a shard has just read. Shards that read another run again."""
    head: str | None = None
    """How far its results are stored, for the eager streams after it. Only they read it."""


class StreamReply(Struct, frozen=True, tag=True):
    shards: int = 1
    """How many instances the run has for the stream, whatever its DAG file says by now."""
    allowances: tuple[Allowance, ...] = ()
    """One for each demand."""
    settled: tuple[Progress, ...] = ()
    """For a settled report, that of every shard that has settled so far, the sender included."""
    input_is_unstable: bool = False
    """The shard ran again to read what another had read, and has read something else."""


class GetStreamHeads(Struct, frozen=True, tag=True):
    """An eager stream asks after the task that makes its input."""

    task_id: str


class Producer(Struct, frozen=True):
    state: TaskState
    attempt: tuple[int, int]
    """Its try number and its reschedules, which together differ for each of its processes."""
    head: str | None


class StreamHeads(Struct, frozen=True, tag=True):
    instances: tuple[Producer, ...]
    """In the order of their map indexes."""
