"""How an attempt or a trigger can end."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from turbofan.core.spec import TriggerSpec


class Succeeded(Struct, frozen=True, tag=True):
    outlets: list[dict[str, Any]] = []
    outlet_events: list[dict[str, Any]] = []
    """Both as the SDK's `SucceedTask` has them."""


class Failed(Struct, frozen=True, tag=True):
    retry: bool = False
    """The task asks for another try, which it gets if it has one left."""
    retry_delay_s: float | None = None
    cause: str = "the task raised an error"


class Skipped(Struct, frozen=True, tag=True):
    pass


class Deferred(Struct, frozen=True, tag=True):
    trigger: TriggerSpec


class AwaitsInput(Struct, frozen=True, tag=True):
    """A deferral that a person's answer ends, so that it needs no trigger."""

    next_method: str
    next_kwargs: Any = None
    timeout_s: float | None = None


class Rescheduled(Struct, frozen=True, tag=True):
    """The same try goes on in a new process at the given time."""

    at: datetime


Outcome = Succeeded | Failed | Skipped | Deferred | AwaitsInput | Rescheduled


class Fired(Struct, frozen=True, tag=True):
    event: Any
    """The event's payload, in the SDK's serde form."""


class Crashed(Struct, frozen=True, tag=True):
    traceback: list[str]


class EndedTask(Struct, frozen=True, tag=True):
    """The trigger ends the task itself (`end_from_trigger`)."""

    state: Literal["success", "failed", "skipped"]


TriggerOutcome = Fired | Crashed | EndedTask
