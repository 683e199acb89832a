"""Outcomes that are not committed yet. Its limits bound both memory and what a crash can lose."""

import threading
from math import inf

from turbofan.stream.storage.ledger import Outcome

MAX_LAG_S = 1.0
MAX_OUTCOMES = 16_384
MAX_CHARS = 16_000_000


class Backlog:
    """Guarded by the lock of the `ItemDispatcher`."""

    def __init__(self, commit_soon: threading.Event) -> None:
        self.outcomes: list[Outcome] = []
        self.full_at = inf
        """From this time on, no call may start before a commit."""
        self._chars = 0
        self._commit_soon = commit_soon

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self._chars += len(outcome.entry or "")
        count = len(self.outcomes)
        if count == MAX_OUTCOMES // 2 or self._chars > MAX_CHARS // 2:
            self._commit_soon.set()
        if count == 1 or count >= MAX_OUTCOMES or self._chars >= MAX_CHARS:
            self._note_fullness()

    def remove(self, count: int) -> None:
        self._chars -= sum([len(outcome.entry or "") for outcome in self.outcomes[:count]])
        del self.outcomes[:count]
        self._note_fullness()

    def _note_fullness(self) -> None:
        if len(self.outcomes) >= MAX_OUTCOMES or self._chars >= MAX_CHARS:
            self.full_at = -inf
        else:
            self.full_at = self.outcomes[0].at + MAX_LAG_S if self.outcomes else inf
