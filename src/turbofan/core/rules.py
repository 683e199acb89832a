"""Trigger rules.

Every rule depends only on which states occur upstream, not on how often. So a set of states is
a bit mask, and a task needs judging again only when its mask changes: a few times, however wide
the map before it is.
"""

from collections.abc import Callable
from enum import Enum

from turbofan.core.spec import TriggerRule
from turbofan.core.states import TaskState

PENDING, SUCCESS, FAILED, UPSTREAM_FAILED, SKIPPED, REMOVED = BITS = (1, 2, 4, 8, 16, 32)
BROKEN = FAILED | UPSTREAM_FAILED

BIT = dict.fromkeys(TaskState, PENDING) | {
    TaskState.SUCCESS: SUCCESS,
    TaskState.FAILED: FAILED,
    TaskState.UPSTREAM_FAILED: UPSTREAM_FAILED,
    TaskState.SKIPPED: SKIPPED,
    TaskState.REMOVED: REMOVED,
}
_BITS_OF = [tuple(bit for bit in BITS if mask & bit) for mask in range(64)]


class StateMask:
    """The union of some masks, kept as they come and go."""

    __slots__ = ("_counts", "mask")

    def __init__(self) -> None:
        self._counts = dict.fromkeys(BITS, 0)
        self.mask = 0

    def count(self, bit: int) -> int:
        return self._counts[bit]

    def replace(self, old: int, new: int) -> None:
        counts = self._counts
        for bit in _BITS_OF[new]:
            counts[bit] += 1
        self.mask |= new
        for bit in _BITS_OF[old]:
            counts[bit] -= 1
            if not counts[bit]:
                self.mask &= ~bit


class Readiness(Enum):
    RUN = "run"
    WAIT = "wait"
    SKIP = "skip"
    UPSTREAM_FAILED = "upstream_failed"


_RUN, _WAIT, _SKIP, _FAIL = Readiness


def _when_done(seen: int, verdict: Readiness = _RUN) -> Readiness:
    return _WAIT if seen & PENDING else verdict


def all_success(seen: int) -> Readiness:
    return _FAIL if seen & BROKEN else _SKIP if seen & SKIPPED else _when_done(seen)


def _needs_a_success(seen: int) -> Readiness:
    return _RUN if seen & SUCCESS else _SKIP if seen == SKIPPED else _FAIL


_RULES: dict[TriggerRule, Callable[[int], Readiness]] = {
    "all_success": all_success,
    "all_failed": lambda s: _SKIP if s & (SUCCESS | SKIPPED) else _when_done(s),
    "all_done": _when_done,
    "all_done_setup_success": _when_done,
    "all_done_min_one_success": lambda s: (
        _SKIP if s & SKIPPED else _when_done(s, _needs_a_success(s))
    ),
    "all_skipped": lambda s: _SKIP if s & (SUCCESS | BROKEN) else _when_done(s),
    "always": lambda _: _RUN,
    "none_failed": lambda s: _FAIL if s & BROKEN else _when_done(s),
    "none_failed_min_one_success": lambda s: (
        _FAIL if s & BROKEN else _when_done(s, _needs_a_success(s))
    ),
    "none_skipped": lambda s: _SKIP if s & SKIPPED else _when_done(s),
    "one_done": lambda s: _RUN if s & (SUCCESS | FAILED) else _when_done(s, _SKIP),
    "one_failed": lambda s: _RUN if s & BROKEN else _when_done(s, _SKIP),
    "one_success": lambda s: _RUN if s & SUCCESS else _when_done(s, _needs_a_success(s)),
}


def judge(rule: TriggerRule, seen: int, setups: int = 0) -> Readiness:
    """Apply a rule to the states of a task's parents, and of those that are setups."""
    verdict = _RULES[rule](seen) if seen else _RUN
    if verdict is _RUN and setups and rule == "all_done_setup_success":
        return _needs_a_success(setups)
    return verdict
