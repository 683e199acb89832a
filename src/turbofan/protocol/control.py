"""What the worker and its processes say on their control sockets."""

import time
from typing import Any, dataclass_transform

import msgspec
from msgspec import Struct

from turbofan.core.spec import DagSource
from turbofan.protocol.dags import ParsedFile
from turbofan.protocol.work import Grant, InstanceKey
from turbofan.worker.parses.inputs import PathRead

MAX_REQUEST_BYTES = 128 * 1024 * 1024
RECORD_MARK = "\x1e"
"""On standard output, starts a log record in JSON, which runs to the end of the line."""
NO_REPLY = -1
"""The frame id of an SDK request whose sender does not wait."""
ATTEMPT_FIELD = "turbofan.attempt"
"""In a request's context carrier, names the trigger that asks."""
RESULT_FIELD = "turbofan.result"
"""In a `SucceedTask`, the `SetXCom` of the return value."""
UNANSWERED = frozenset({"SetRenderedFields", "SetRenderedMapIndex"})
"""Requests that are only for display, so that a task need not wait for their commit."""
ENDINGS = frozenset(
    {"SucceedTask", "TaskState", "RetryTask", "RescheduleTask", "DeferTask", "AwaitInputTask"}
)


@dataclass_transform(frozen_default=True)
class Control(Struct, frozen=True, tag=True, array_like=True):
    pass


class Fork(Control):
    """Comes with the child's descriptors: control, requests, stdout, stderr, [channel]."""

    id: int
    entry: str
    descriptors: int


class Deadline(Control):
    """Kill every child at this monotonic time, unless a later one arrives first."""

    at: float


class Preload(Control):
    modules: tuple[str, ...]


class ParseFile(Control):
    source: DagSource
    root: str
    worker_id: str
    describe: bool
    key: InstanceKey | None
    """What `get_parsing_context()` tells the file."""


class Hooks(Struct, frozen=True):
    of_run: bool
    state: str
    cause: str


class Job(Control):
    """Run a task, or only the hooks of a state that no task process saw."""

    key: InstanceKey
    grant: Grant
    reuse: bool = False
    hooks: Hooks | None = None


class Leave(Control):
    pass


class Ready(Control):
    pass


class Forked(Control):
    id: int
    pid: int


class ForkFailed(Control):
    id: int
    error: str


class Exited(Control):
    """The child and all its descendants are dead."""

    id: int
    code: int


class Attach(Control):
    """Comes with one more socket to serve the SDK's requests on."""


class Preloaded(Control):
    can_fork: bool


class Parsing(Control):
    at: float
    """In monotonic time, as in `Parsed`. A busy worker may read either message much later."""
    timeout_s: float
    """Zero for no limit."""


class ParseTimedOut(Control):
    timeout_s: float
    file: str | None
    line: int | None
    slowest: tuple[str, ...]


class Parsed(Control):
    at: float
    file: ParsedFile
    """Without DAGs unless a description was asked for."""
    reads: tuple[PathRead, ...]
    unchecked: str | None
    """What the parse used that cannot be checked for changes."""
    unshared: str | None
    can_fork: bool
    slowest: tuple[str, ...]
    imports: tuple[str, ...]
    """The installed modules that could as well have been imported before the parse."""
    imports_ms: float


def end_of_parse(report: Control | None) -> float:
    """A parse that failed names no time, and so has lasted until now."""
    return report.at if isinstance(report, Parsed) else time.monotonic()


class Began(Control):
    """The task's own code starts at this monotonic time."""

    at: float


class Unable(Control):
    """The job cannot begin, as when the parse does not hold its DAG."""

    cause: str
    phase: str


class SwitchingUser(Control):
    user: str


class Switched(Control):
    """From under sudo. Asks for the file and the job again."""


class Idle(Control):
    """The job is over, its descendants are dead, and the process can take another."""


Message = (
    Fork
    | Deadline
    | Preload
    | ParseFile
    | Job
    | Leave
    | Ready
    | Forked
    | ForkFailed
    | Exited
    | Attach
    | Preloaded
    | Parsing
    | ParseTimedOut
    | Parsed
    | Began
    | Unable
    | SwitchingUser
    | Switched
    | Idle
)

decode = msgspec.msgpack.Decoder(Message).decode
_encode = msgspec.msgpack.Encoder().encode


def frame(value: Any) -> bytes:
    """A 4-byte length and then msgpack, which is the SDK's framing too."""
    data = _encode(value)
    return len(data).to_bytes(4, "big") + data
