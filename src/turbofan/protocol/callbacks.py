"""Reports of callbacks that failed, and what the callbacks of deadlines are told."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from turbofan.protocol.messages import Repeatable

CallbackKind = Literal["callback", "email", "listener", "process"]
"""A notifier is a callback. With `process`, it is not known which of them had run."""


class Failure(Struct, frozen=True):
    kind: CallbackKind
    name: str
    """Such as `on_failure_callback page_me`, `email_on_retry` or `on_dag_run_failed`."""
    error: str
    log: str = ""
    """The end of its process's log, as JSON lines."""


class CallbackFailed(Repeatable[None]):
    """From a worker, before the `Gone` of the attempt or callback in whose process it happened."""

    attempt: str
    number: int
    """Counts that process's failures, so that one which is sent again is stored once."""
    failure: Failure


def cut_short(cause: str, log: str = "") -> Failure:
    return Failure(
        "process", "callbacks", f"They may not have run, or not to the end: {cause}", log
    )


DEADLINE_MISSED = "deadline_missed"
DEADLINE_UNKNOWN = "deadline_unknown"
"""These stand in place of a run's state, for the two jobs that a deadline has for a process."""


class DeadlineFacts(Struct, frozen=True):
    id: str
    position: int
    name: str | None
    deadline_time: datetime | None
