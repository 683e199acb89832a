"""When a step's next call may start: `rate_limit`, the rates of pools, and a back-off."""

import time
from collections import deque
from math import inf

from turbofan.core.demands import Allowance, is_new_pause
from turbofan.core.pace import CATCH_UP_S, TURN_VALID_S, BackOff, Refusal
from turbofan.stream.storage.blocks import Share

PAUSE_UNTIL_TOLD_S = 0.25


class RateLimit:
    def __init__(self, interval_s: float, share: Share) -> None:
        self._interval_s = interval_s
        self._share = share
        self._due = self._own_turn(time.monotonic())

    def wait_s(self, now: float) -> float:
        if self._share.shards > 1 and now - self._due > self._interval_s / 2 + CATCH_UP_S:
            self._due = self._own_turn(now)
        return max(0, self._due - now)

    def note_start(self, now: float) -> None:
        if self._share.shards > 1:
            self._due += self._interval_s * self._share.shards
        else:
            self._due = max(self._due, now - CATCH_UP_S) + self._interval_s

    def _own_turn(self, now: float) -> float:
        """Shards share the rate with no messages, by taking turns on the wall clock."""
        if self._share.shards == 1:
            return now
        round_s = self._interval_s * self._share.shards
        return now + (self._interval_s * self._share.shard - time.time()) % round_s


class BookedTurns:
    """The turns that a step holds of its paces. `core/pace.py` explains those."""

    def __init__(self, back_off: BackOff | None) -> None:
        self.are_needed = False
        self.back_off = back_off
        self.paused_until = 0.0
        self.interval_s = inf
        self._turns: deque[float] = deque()
        self._due = 0.0
        self._refusal: tuple[float | None, float] | None = None
        """One that is not reported yet: the end of its stated pause, and when its call started."""

    def held(self, now: float) -> int:
        turns = self._turns
        while turns and turns[0] < now - TURN_VALID_S:
            turns.popleft()
        return len(turns)

    def wait_s(self, now: float) -> float:
        """Infinite while it holds no turn."""
        if not self.held(now):
            return inf
        return max(0, self._turns[0] - now, self._due - now, self.paused_until - now)

    def note_start(self, now: float) -> None:
        self._turns.popleft()
        # Turns that are late are still spaced, or they would reach the server as a burst.
        self._due = max(self._due, now - CATCH_UP_S) + self.interval_s

    def note_refusal(self, pause_s: float | None, started_at: float, now: float) -> None:
        until = None if pause_s is None else now + pause_s
        if self._refusal:
            ends = [each for each in (until, self._refusal[0]) if each is not None]
            until, started_at = max(ends, default=None), max(started_at, self._refusal[1])
        self._refusal = (until, started_at)
        self.paused_until = max(self.paused_until, now + PAUSE_UNTIL_TOLD_S)
        self.are_needed = True
        self._turns.clear()

    def take_refusal(self, now: float) -> Refusal | None:
        if not self._refusal:
            return None
        (until, started_at), self._refusal = self._refusal, None
        return Refusal(None if until is None else max(until - now, 0), now - started_at)

    def hear(self, allowance: Allowance, now: float) -> None:
        if self._refusal:  # which came after the question, so the answer is out of date
            return
        if is_new_pause(self.back_off, allowance.back_off) or not allowance.needs_turns:
            self._turns.clear()
        self.are_needed, self.back_off = allowance.needs_turns, allowance.back_off
        self.paused_until = now + allowance.paused_for_s
        if turns := allowance.turns:
            if turns.interval_s < self.interval_s < inf:  # the rate has been raised
                self._due -= self.interval_s - turns.interval_s
            first, self.interval_s = now + turns.first_in_s, turns.interval_s
            self._turns.extend(first + n * turns.interval_s for n in range(turns.count))
