"""What a step of a running stream asks of the gate in each report, and what it is allowed."""

from collections.abc import Hashable, Sequence
from math import inf

from msgspec import Struct

from turbofan.core.pace import BackOff, Pace, Refusal, Turns, book


class Demand(Struct, frozen=True, omit_defaults=True):
    step: str = ""
    """A stream of one task has one step, with no name."""
    held: int = 0
    """The most items that the step may run at once until it hears the reply."""
    wanted: int = 0
    """How many it could run at once."""
    turns_held: int = 0
    turns_wanted: int = 0
    """Those that it holds included."""
    accepted: int = 0
    """The items that have ended without a failure since its last report."""
    refusal: Refusal | None = None
    back_off: BackOff | None = None
    """The last that it knows of, perhaps from an earlier try or another scheduler."""


class Allowance(Struct, frozen=True, omit_defaults=True):
    items: int | None = None
    """How many it may run at once. `None` if no pool counts them."""
    needs_turns: bool = False
    turns: Turns | None = None
    paused_for_s: float = 0
    back_off: BackOff | None = None


def pace_step(
    paces: Sequence[Pace], user: Hashable, demand: Demand, items: int | None, now: float
) -> Allowance:
    """Tell a step's paces how its items have fared, and book the turns that it wants."""
    for pace in paces:
        pace.hear(demand.accepted, demand.refusal, now)
    limiting = [pace for pace in paces if pace.rate < inf]
    if not limiting:
        return Allowance(items)
    back_off = max(limiting, key=lambda pace: pace.paused_until).back_off
    turns = None
    if demand.turns_wanted and items != 0:
        share = min(pace.share_of(user, now) for pace in limiting)
        count = min(demand.turns_wanted, share)
        if not is_new_pause(demand.back_off, back_off):
            count -= demand.turns_held
        turns = book(limiting, count, now) if count > 0 else None
    paused_for_s = max(back_off.until - now, 0) if back_off else 0
    return Allowance(items, True, turns, paused_for_s, back_off)


def is_new_pause(known: BackOff | None, current: BackOff | None) -> bool:
    """Then the turns that were booked before it are void."""
    return current is not None and (known is None or known.until != current.until)


def resume_back_off(own: Pace, demand: Demand) -> None:
    """Start a step's own pace from what the stream has kept of it."""
    if demand.back_off:
        own.back_off, own.free_from = demand.back_off, demand.back_off.until
