"""`rate_limit`: when the next item may start."""

import time

from turbofan.stream.storage.blocks import Share

CATCH_UP_S = 0.002
"""A start that is this late does not delay the next, or waking up would lower the rate."""


class Pacer:
    def __init__(self, interval_s: float, share: Share) -> None:
        self._interval_s = interval_s
        self._share = share
        self._due = self._own_turn(time.monotonic())

    def wait_s(self) -> float:
        now = time.monotonic()
        if self._share.shards > 1 and now - self._due > self._interval_s / 2 + CATCH_UP_S:
            self._due = self._own_turn(now)
        return max(0, self._due - now)

    def note_start(self) -> None:
        if self._share.shards > 1:
            self._due += self._interval_s * self._share.shards
        else:
            self._due = max(self._due, time.monotonic() - CATCH_UP_S) + self._interval_s

    def _own_turn(self, now: float) -> float:
        """Shards share the rate with no messages, by taking turns on the wall clock."""
        if self._share.shards == 1:
            return now
        round_s = self._interval_s * self._share.shards
        return now + (self._interval_s * self._share.shard - time.time()) % round_s
