"""What the worker and its processes say on their control sockets."""

import time
from typing import Any, Literal, dataclass_transform

import msgspec
from msgspec import Struct

from turbofan.core.spec import DagSource
from turbofan.protocol.dags import ParsedFile
from turbofan.protocol.reads import Read
from turbofan.protocol.work import Grant, InstanceKey

MAX_REQUEST_BYTES = 128 * 1024 * 1024
RECORD_MARK = "\x1e"
"""On standard output, starts a log record in JSON, which runs to the end of the line."""
NO_REPLY = -1
"""The frame id of an SDK request whose sender does not wait."""
ATTEMPT_FIELD = "turbofan.attempt"
"""In a request's context carrier, names the trigger that asks."""
RESULT_FIELD = "turbofan.result"
"""In a `SucceedTask`, the `SetXCom` of the return value."""
POST_MORTEM = "TURBOFAN_POST_MORTEM"
"""In the zygote's environment, has a task that fails open a debugger."""
WORTH_KEEPING_S = 0.03
"""Imports that take less get no seed."""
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


class StopForking(Control):
    """To a host that has no child: become the task yourself."""


class KillAt(Control):
    """Kill every child at this monotonic time, unless a later one arrives first."""

    at: float


class Ping(Control):
    """Sent to a process that has children, which sends it back."""


Importer = Literal["file", "task", "platform"]
"""Who needs an import: a DAG file's top level, a running task, or Turbofan and Airflow."""


class Import(Struct, frozen=True, array_like=True):
    """The import of a public module, with all that it imports in turn."""

    module: str
    path: tuple[str, ...]
    """`sys.path` at the time."""
    importer: Importer


class Span(Struct, frozen=True, array_like=True):
    """A stretch of a parse or of a task's imports, in monotonic time."""

    began: float
    ended: float
    cause: str = ""
    """An import, or a line of the DAG file."""
    detail: str = ""
    """The line that was running, if that is in another file of the team's."""
    importer: Importer = "file"


class Preload(Control):
    """Become a seed."""

    imports: tuple[Import, ...]


class ParseFile(Control):
    source: DagSource
    root: str
    worker_id: str
    describe: bool
    key: InstanceKey | None
    """What `get_parsing_context()` tells the file."""
    suspects: tuple[str, ...] = ()
    """The `signs` of the file's last parse. This parse looks for the line that leaves them."""


class Describe(Control):
    """Asks a task's process, before its job, for one DAG as its parse made it."""

    dag_id: str


class Described(Control):
    file: ParsedFile


class Hooks(Struct, frozen=True):
    of_run: bool
    state: str
    cause: str
    is_mark: bool = False
    facts: dict[str, Any] = {}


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
    refusal: str | None
    """Why this process cannot be a seed, if so."""
    spans: tuple[Span, ...]
    reads: tuple[Read, ...]
    added_bytes: int


class SeedDoesNotFit(Control):
    """The host has given up its parse. Only this many of its seed's imports were right."""

    fitting: int


class Parsing(Control):
    at: float
    """In monotonic time. A busy worker may read this message much later."""
    timeout_s: float
    """Zero for no limit."""


class ParseTimedOut(Control):
    timeout_s: float
    file: str | None
    line: int | None
    spans: tuple[Span, ...]


class Parsed(Control):
    file: ParsedFile
    """Without DAGs unless a description was asked for."""
    spans: tuple[Span, ...]
    reads: tuple[Read, ...]
    unchecked: str | None
    """What the parse used that cannot be checked for changes."""
    unshared: str | None
    signs: tuple[str, ...]
    """The native code and the generators that were found, afterwards, to have been used."""
    can_fork: bool
    imports: tuple[tuple[Import, float], ...]
    """Those that a seed could have made before the parse, each with its seconds."""
    is_repeatable: bool
    """They are all its public imports, and it left the environment and the folder as they were."""
    dag_count: int


def spans_of(parsing: Parsing, report: Control | None) -> tuple[Span, ...]:
    """A parse whose process died or hung has named no times, and so has lasted until now."""
    has_spans = isinstance(report, Parsed | ParseTimedOut) and report.spans
    return has_spans or (Span(parsing.at, time.monotonic()),)


class Began(Control):
    """The task's own code starts at this monotonic time."""

    at: float


class Importing(Control):
    """One of the task's threads has begun an import."""

    at: float
    package: str


class Imported(Control):
    at: float


class TaskImported(Control):
    """After a task, the imports that a seed could have made for it, each with its seconds."""

    imports: tuple[tuple[Import, float], ...]
    is_final: bool
    """The task changed something before its next import, so its list must never grow."""
    code: tuple[Read, ...]
    """The team's modules that the task imported."""
    alike: tuple[str, ...]
    """The ids of the DAG's tasks that are likely to import the same."""


Progress = Began | Importing | Imported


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
    | StopForking
    | KillAt
    | Ping
    | Preload
    | ParseFile
    | Job
    | Leave
    | Ready
    | Forked
    | ForkFailed
    | Exited
    | Attach
    | Describe
    | Described
    | Preloaded
    | SeedDoesNotFit
    | Parsing
    | ParseTimedOut
    | Parsed
    | Progress
    | TaskImported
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
