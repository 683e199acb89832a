"""When the next task or item may start: a pool's rate, and the back-off after a server's refusal.

A `Pace` is a row of *turns*, one interval apart, and each start uses one. A stream books its
turns a little ahead, many in one request, so no item waits for a round trip.

A refusal pauses the pace and lowers its rate. The first one leaves the rate that the server has
allowed on average, the pause included, and that doubles in each period of accepted work. A later
one shows where the limit is, so the rate falls by a quarter and comes back slowly. Times are
seconds since the epoch.
"""

import re
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from math import inf

from msgspec import Struct
from msgspec.structs import replace

BOOK_AHEAD_S = 0.4
"""The turns that all users of a pace hold together last about this long."""
TURN_VALID_S = 0.1
"""A turn that is not used within this time is lost."""
CATCH_UP_S = 0.002
"""A start that is this late does not delay the next, or waking up would lower the rate."""

MAX_PAUSE_S = 86_400.0
_MIN_PAUSE_S = 0.25
_LONGEST_PERIOD_S = 60.0
_SLOW_DOUBLING_PERIODS = 12
_DOUBLINGS_TO_END = 6
_MEASURED_S = 120
_IDLE_S = 2

_RATE = re.compile(r"\s*(\d{1,12}(?:\.\d{1,12})?)\s*/\s*([a-z]+)\s*", re.IGNORECASE | re.ASCII)
_UNITS_S = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hour"), 3600),
}
RATE_FORM = "a number above 0 and a unit, like '50/s', '600/min' or '1000/h'"


def parse_rate(text: object) -> float | None:
    """Starts a second, or `None` if the text is no rate."""
    match = _RATE.fullmatch(text) if isinstance(text, str) else None
    if not match or not float(match[1]) or match[2].lower() not in _UNITS_S:
        return None
    return float(match[1]) / _UNITS_S[match[2].lower()]


def rate_text(rate: float) -> str:
    unit, seconds = ("s", 1) if rate >= 1 else ("min", 60) if rate >= 1 / 60 else ("h", 3600)
    return f"{float(f'{rate * seconds:.3g}'):g}/{unit}"


class BackOff(Struct, frozen=True):
    base: float
    """The rate just after the pause."""
    until: float
    """The end of the pause."""
    pause_s: float
    period_s: float
    """The time over which the server seems to count calls."""
    knows_limit: bool = False
    periods: float = 0
    """How much work has been accepted since the pause."""

    @property
    def doublings(self) -> float:
        return (self.periods / _SLOW_DOUBLING_PERIODS) ** 2 if self.knows_limit else self.periods

    @property
    def rate(self) -> float:
        return float(self.base * 2 ** min(self.doublings, _DOUBLINGS_TO_END))


class Refusal(Struct, frozen=True):
    """A server has told an item to call less often."""

    pause_s: float | None
    """What is left of the time that it stated, if it stated one."""
    age_s: float
    """Since the item started."""


class Turns(Struct, frozen=True):
    first_in_s: float
    interval_s: float
    count: int


class SavedPace(Struct, frozen=True):
    free_from: float
    back_off: BackOff | None


@dataclass(slots=True, eq=False)
class Pace:
    limit: float = inf
    """The most starts a second."""
    free_from: float = 0
    """The first turn that nobody has."""
    back_off: BackOff | None = None
    _task_turns: deque[float] = field(default_factory=deque)
    _users: dict[Hashable, float] = field(default_factory=dict)
    _accepted: float = 0
    _counted_from: float = 0
    _accepted_at: float = 0
    _heard_at: float = -inf

    @property
    def rate(self) -> float:
        return min(self.limit, self.back_off.rate) if self.back_off else self.limit

    def set_limit(self, limit: float, now: float) -> None:
        before, self.limit = self.limit, limit
        if before not in (limit, inf):
            self._task_turns.clear()
            if limit == inf:
                self.back_off = None
            soonest = max(now + BOOK_AHEAD_S + 1 / limit, self.paused_until)
            self.free_from = min(self.free_from, soonest)

    @property
    def paused_until(self) -> float:
        return self.back_off.until if self.back_off else 0

    # Tasks take one turn at a time, when it has come.

    def next_task_turn(self, now: float) -> float:
        kept = self._task_turns
        while kept and kept[0] < now - TURN_VALID_S:
            kept.popleft()
        return kept[0] if kept else self.free_from

    def start_task(self, now: float) -> None:
        if self._task_turns:
            self._task_turns.popleft()
        else:
            self.free_from = max(self.free_from, now - CATCH_UP_S) + 1 / self.rate
        # A task reports nothing. Were its start not to count, a back-off could last for ever.
        self._speed_up(1, now)

    def keep_for_tasks(self, count: int, now: float) -> None:
        """Streams book ahead, so without this no turn would ever be left for a task."""
        self.next_task_turn(now)
        for _ in range(count - len(self._task_turns)):
            self._task_turns.append(max(self.free_from, now))
            self.free_from = self._task_turns[-1] + 1 / self.rate

    # Streams.

    def share_of(self, user: Hashable, now: float) -> int:
        """How many turns each of the streams that are asking for them may hold."""
        self._users = {other: at for other, at in self._users.items() if now - at < _IDLE_S}
        self._users[user] = now
        return max(1, int(BOOK_AHEAD_S * self.rate / len(self._users)))

    def hear(self, accepted: int, refusal: Refusal | None, now: float) -> None:
        """Take in how a stream's items have fared since it last reported."""
        if now - self._heard_at > _IDLE_S and not self.back_off:
            self._accepted, self._counted_from = 0, now
        elif now - self._counted_from > _MEASURED_S:
            self._accepted, self._counted_from = self._accepted / 2, (self._counted_from + now) / 2
        self._heard_at = now
        if now >= self.paused_until and accepted:
            self._accepted += accepted
            self._speed_up(accepted, now)
        if refusal:
            self._slow_down(refusal, now)

    def _speed_up(self, accepted: int, now: float) -> None:
        if back_off := self.back_off:
            # Time in which little was asked of the server says little about its limit.
            worked_s = min(now - max(self._accepted_at, back_off.until), 2 * accepted / self.rate)
            back_off = replace(back_off, periods=back_off.periods + worked_s / back_off.period_s)
            is_over = back_off.rate >= self.limit or back_off.doublings >= _DOUBLINGS_TO_END
            self.back_off = None if is_over else back_off
        self._accepted_at = now

    def _slow_down(self, refusal: Refusal, now: float) -> None:
        last = self.back_off
        was_under_way = last is not None and now - refusal.age_s < last.until
        pause_s = refusal.pause_s
        if pause_s is None and was_under_way:
            return
        if pause_s is None:
            is_repeated = last and not self._accepted
            pause_s = min(2 * last.pause_s, _LONGEST_PERIOD_S) if last and is_repeated else 1
        pause_s = min(max(pause_s, _MIN_PAUSE_S), MAX_PAUSE_S)
        until = max(now + pause_s, self.paused_until)
        period_s = min(max(pause_s, last.period_s if last else 1), _LONGEST_PERIOD_S)
        worked_s = max(now - self._counted_from, 0)

        if last and (was_under_way or not self._accepted):  # which says nothing new of the rate
            self.back_off = replace(last, until=until, pause_s=pause_s)
        elif last:
            rate = min(self.rate, 2 * self._accepted / max(worked_s, 1 / self.rate))
            rate *= 0.75 if last.periods >= 1 else 0.5
            self.back_off = BackOff(
                max(rate, 1 / _LONGEST_PERIOD_S), until, pause_s, period_s, True
            )
        elif self._accepted:
            rate = min(self._accepted / (worked_s + pause_s), self.limit) * 0.9
            self.back_off = BackOff(max(rate, 1 / _LONGEST_PERIOD_S), until, pause_s, period_s)
        else:
            self.back_off = BackOff(min(1, self.limit / 2), until, pause_s, 1)
        # The streams drop the turns that they hold when they hear of the new pause.
        self._task_turns.clear()
        self._counted_from = until
        self.free_from = max(until, min(self.free_from, now + 1 / self.limit))
        self._accepted = 0


def book(paces: Sequence[Pace], count: int, now: float) -> Turns:
    """Turns that all these paces allow. The faster ones are charged only for their number."""
    slowest = min(paces, key=lambda pace: pace.rate)
    first = max(now, *(pace.free_from for pace in paces))
    for pace in paces:
        pace.free_from = (
            first if pace is slowest else max(pace.free_from, now)
        ) + count / pace.rate
    return Turns(first - now, 1 / slowest.rate, count)
