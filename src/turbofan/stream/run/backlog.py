"""Outcomes that are not committed yet. Its limits bound both memory and what a crash can lose."""

import threading

from turbofan.stream.storage.ledger import Outcome

MAX_LAG_S = 1.0
MAX_OUTCOMES = 16_384
MAX_CHARS = 16_000_000


class Backlog:
    """Guarded by the lock of the `ItemDispatcher`."""

    def __init__(self, commit_soon: threading.Event) -> None:
        self.outcomes: list[Outcome] = []
        self._chars = 0
        self._commit_soon = commit_soon

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self._chars += len(outcome.entry or "")
        if len(self.outcomes) == MAX_OUTCOMES // 2 or self._chars > MAX_CHARS // 2:
            self._commit_soon.set()

    def remove(self, count: int) -> None:
        self._chars -= sum([len(outcome.entry or "") for outcome in self.outcomes[:count]])
        del self.outcomes[:count]

    def is_full(self, now: float) -> bool:
        outcomes = self.outcomes
        return bool(outcomes) and (
            len(outcomes) >= MAX_OUTCOMES
            or self._chars >= MAX_CHARS
            or now - outcomes[0].at >= MAX_LAG_S
        )
