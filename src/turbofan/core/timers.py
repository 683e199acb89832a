"""The times at which the core must look at a DAG, a run or a task instance again."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Generic, TypeVar

K = TypeVar("K")

LONGEST_S = 1000 * 365 * 86_400
AT_ONCE = 50
"""Timers that are due together fire this many in each commit, so that they hold up nothing else."""


def after(moment: datetime, seconds: float) -> datetime:
    """For a delay that a user chose, which may be negative or reach past the calendar's end."""
    return moment + timedelta(seconds=min(max(seconds, 0), LONGEST_S))


class Timers(Generic[K]):
    """Keys are plain values, so a timer that was overtaken keeps nothing alive."""

    def __init__(self, is_current: Callable[[K, datetime], bool]) -> None:
        self._is_current = is_current
        self._heap: list[tuple[datetime, int, K]] = []
        self._order = itertools.count()
        self._sweep_at = 1024

    def set(self, when: datetime, key: K) -> None:
        heapq.heappush(self._heap, (when, next(self._order), key))
        if len(self._heap) > self._sweep_at:
            self._heap = sorted(t for t in self._heap if self._is_current(t[2], t[0]))
            self._sweep_at = 2 * len(self._heap) + 1024

    def next(self) -> datetime | None:
        return self._heap[0][0] if self._heap else None

    def due(self, now: datetime) -> Iterator[K]:
        """The earliest of those that are due. If more are, `next` stays in the past."""
        fired = 0
        while fired < AT_ONCE and self._heap and self._heap[0][0] <= now:
            when, _, key = heapq.heappop(self._heap)
            if self._is_current(key, when):
                fired += 1
                yield key
