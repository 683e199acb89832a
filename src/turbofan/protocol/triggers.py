"""What a worker and its trigger process say to each other."""

import msgspec
from msgspec import Struct

from turbofan.core.outcomes import TriggerOutcome
from turbofan.protocol.work import StartTrigger

LOG_FIELD = "trigger_id"
"""Holds a trigger's number in every event that it logs."""


class TriggerMessage(Struct, frozen=True, tag=True):
    number: int
    """The trigger's `trigger_id`, which Airflow's triggers know as an integer."""


class BeginTrigger(TriggerMessage, frozen=True):
    order: StartTrigger
    root: str | None
    """The bundle's folder, if the trigger needs modules from it."""


class Cancel(TriggerMessage, frozen=True):
    kill: bool
    """Call the trigger's `on_kill`."""


class Ended(TriggerMessage, frozen=True):
    outcome: TriggerOutcome


class Done(TriggerMessage, frozen=True):
    """Its clean-up is over too."""


class Outdated(TriggerMessage, frozen=True):
    """Not started: a module of the bundle has changed since this process imported it."""


class Blocking(TriggerMessage, frozen=True):
    """The trigger has kept the event loop to itself for this long, and still does."""

    seconds: float
    where: str


encode = msgspec.msgpack.Encoder().encode
decode_order = msgspec.msgpack.Decoder(BeginTrigger | Cancel).decode
decode_report = msgspec.msgpack.Decoder(Ended | Done | Outdated | Blocking).decode
