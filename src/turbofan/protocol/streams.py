"""What a running stream tells the scheduler. It travels as the body of a `Request`."""

from msgspec import Struct


class Progress(Struct, frozen=True):
    total: int
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    running: int = 0
    rate: float = 0
    """Items a second, lately."""


class FailureReport(Struct, frozen=True):
    item: int
    try_number: int
    input: str
    """Masked, like the error."""
    error: str


class Lanes(Struct, frozen=True):
    held: int
    """The most items that the stream may have in flight until it hears the reply."""
    wanted: int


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
    lanes: Lanes | None = None
    input_digest: str | None = None
    """Of the input that a shard has just read. Shards that read another run again."""


class StreamReply(Struct, frozen=True, tag=True):
    shards: int = 1
    """How many instances the run has for the stream, whatever its DAG file says by now."""
    lanes: int | None = None
    """The stream's new allowance, if it asked and is in a named pool."""
    settled: tuple[Progress, ...] = ()
    """For a settled report, that of every shard that has settled so far, the sender included."""
    input_is_unstable: bool = False
    """The shard ran again to read what another had read, and has read something else."""
