"""The items that are ready for one step, and how many of them may run."""

from collections import deque
from collections.abc import Callable
from contextvars import Context

from turbofan.core.demands import Allowance, Demand
from turbofan.core.pace import BOOK_AHEAD_S
from turbofan.stream.item.item import Item, Routine, StepCall
from turbofan.stream.run.pacing import BookedTurns, RateLimit

PEAK_WINDOW_S = 0.1


class StepQueue:
    """Guarded by the lock of the `ItemDispatcher`."""

    def __init__(
        self,
        name: str,
        run: Callable[[StepCall], Routine],
        variables: Context,
        limit: int,
        threads: int,
        rate_limit: RateLimit | None,
        turns: BookedTurns,
    ) -> None:
        self.name = name
        self.run = run
        self.variables = variables
        self.limit = limit
        """The most calls at once that the stream's options allow."""
        self.threads = threads
        self.turns = turns
        self.ready: deque[Item] = deque()
        self.running = 0
        self.allowance = 0
        """The most calls at once that its pools allow. It has none until it has asked."""
        self.is_counted = True
        """A named pool counts its calls, for all that it knows."""
        self.accepted = 0
        self.is_paced = rate_limit is not None
        self._rate_limit = rate_limit
        self._started = self._wanted = 0
        self._peak = self._peak_running = 0
        """The most calls that it could have run at once in this window, and that it did run."""
        self._peaks_before, self._window_ends = (0, 0), 0.0
        self._has_asked = False

    def wait_s(self, now: float) -> float:
        """Until its next call may start."""
        wait_s = self._rate_limit.wait_s(now) if self._rate_limit else 0
        return max(wait_s, self.turns.wait_s(now)) if self.turns.are_needed else wait_s

    def start(self, now: float) -> Item:
        self.running += 1
        self._started += 1
        if self.is_counted:
            self._peak = max(self._peak, self.running + len(self.ready) - 1)
            self._peak_running = max(self._peak_running, self.running)
        if self.is_paced:
            if self._rate_limit:
                self._rate_limit.note_start(now)
            if self.turns.are_needed:
                self.turns.note_start(now)
        return self.ready.popleft()

    def note_refusal(self, pause_s: float | None, started_at: float, now: float) -> None:
        self.turns.note_refusal(pause_s, started_at, now)
        self.is_paced = True

    @property
    def is_starved(self) -> bool:
        return bool(self.ready) and not self.allowance

    def demand(
        self, now: float, is_stopping: bool, is_needed_elsewhere: bool, expects: bool
    ) -> Demand:
        """`expects` says that it will have as many items as it can run, though none has come."""
        ready = 0 if is_stopping else len(self.ready)
        wanted, (peak, peak_running) = self.running + ready, self._recent_peaks(now)
        if not is_stopping and (wanted or not is_needed_elsewhere):
            # A quick step is idle at most moments, so the recent past counts too.
            wanted = self.limit if expects and not self._has_asked else max(wanted, peak)
        if self._has_asked and ready and self.wait_s(now):
            wanted = min(wanted, 2 * peak_running + 1)
        if self.turns.paused_until > now + BOOK_AHEAD_S:
            wanted = self.running
        self._wanted = wanted = min(wanted, self.limit)
        if not wanted and self.is_counted:
            self.allowance = 0

        turns = min(ready, max(self.allowance - self.running, int(not self._has_asked)))
        if self._rate_limit:
            turns = min(turns, int(self._rate_limit.wait_s(now) < BOOK_AHEAD_S / 4))
        if self.turns.interval_s < BOOK_AHEAD_S and not is_stopping and (ready or self.running):
            # It books for the calls that will end before the next reply has come.
            turns += self._started * (3 if ready and self.running < self.allowance else 1)
        needs_turns = self.turns.are_needed or not self._has_asked
        demand = Demand(
            self.name,
            max(self.allowance, self.running),
            wanted,
            self.turns.held(now),
            turns if needs_turns else 0,
            self.accepted,
            self.turns.take_refusal(now),
            self.turns.back_off,
        )
        self.accepted = self._started = 0
        self._has_asked = True
        return demand

    def allow(self, allowance: Allowance, now: float) -> bool:
        """Returns whether it has been made to give up slots that are free at once."""
        before, self.is_counted = self.allowance, allowance.items is not None
        self.allowance = self.limit if allowance.items is None else min(allowance.items, self.limit)
        self.turns.hear(allowance, now)
        self.is_paced = self._rate_limit is not None or self.turns.are_needed
        return self.running <= self.allowance < min(before, self._wanted)

    def _recent_peaks(self, now: float) -> tuple[int, int]:
        peaks, before = (self._peak, self._peak_running), self._peaks_before
        if now >= self._window_ends:
            self._peaks_before, self._window_ends = peaks, now + PEAK_WINDOW_S
            self._peak, self._peak_running = 0, self.running
        return max(peaks[0], before[0]), max(peaks[1], before[1])
