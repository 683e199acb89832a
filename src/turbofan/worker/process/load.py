"""Tells when short tasks keep every core busy, so that the link may gather its messages.

Only tasks in reused processes count. A fresh process costs far more than its messages do, and its
claim holds a permit of the start gate, so to delay that would leave a core idle.
"""

import time
from itertools import islice
from math import inf

from turbofan.protocol.link import BUSY_S
from turbofan.worker.process.start_gate import CORES, wants_cpu

SHORT_S = 0.05
"""A task that has run for longer says nothing about when more messages will come."""


class Load:
    def __init__(self) -> None:
        self._running: dict[str, tuple[int, float]] = {}
        """The process of each attempt, and when it got its job."""
        self._checked_at = -inf
        self._were_computing = False

    def add(self, attempt: str, pid: int) -> None:
        self._running[attempt] = pid, time.monotonic()

    def remove(self, attempt: str) -> None:
        self._running.pop(attempt, None)

    def fills_cores(self) -> bool:
        if len(self._running) < CORES:
            return False
        pid, began = next(islice(reversed(self._running.values()), CORES - 1, None))
        if (now := time.monotonic()) > began + SHORT_S:
            return False
        # Tasks that wait for a service leave the cores free. One task stands for them all.
        if now > self._checked_at + BUSY_S:
            self._checked_at, self._were_computing = now, wants_cpu(pid)
        return self._were_computing
