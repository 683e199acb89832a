"""What the task gate counts with: limits, pools, and the lines that wait for them."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import TYPE_CHECKING

from turbofan.core.reasons import Blocker

if TYPE_CHECKING:
    from turbofan.core.model import Instance, Node


@dataclass(slots=True, eq=False, repr=False)
class Limit:
    """At most `capacity` task instances at once. A switch lets all through, or none."""

    kind: Blocker
    capacity: float = inf
    is_switch: bool = False
    holders: dict[Instance, None] = field(default_factory=dict)
    parked: dict[Pool, list[Line]] = field(default_factory=dict)
    """Heaps of the lines that it stopped, which so stand in nobody's way in their pool."""

    @classmethod
    def switch(cls, kind: Blocker) -> Limit:
        return cls(kind, capacity=0, is_switch=True)

    @property
    def room(self) -> float:
        return self.capacity - len(self.holders)


@dataclass(slots=True, eq=False, repr=False)
class Pool:
    name: str
    size: float = 0
    exists: bool = False
    """A pool that is only named, or was deleted, still counts its holders."""
    include_deferred: bool = False
    used: int = 0
    holders: dict[Instance, None] = field(default_factory=dict)
    streams: dict[Instance, int] = field(default_factory=dict)
    """The holders that would widen, with the number of lanes that each could use."""

    lines: dict[Line, None] = field(default_factory=dict)
    """Every line that waits for it, wherever that is parked."""
    heap: list[Line] = field(default_factory=list)
    unfit: list[Line] = field(default_factory=list)
    stalled_since: datetime | None = None
    """Since when the first in line has not fitted and no holder has ended."""
    passers: list[Line] = field(default_factory=list)

    @property
    def free(self) -> float:
        return self.size - self.used


@dataclass(slots=True, eq=False, repr=False)
class Line:
    """The ready instances of one task in one run. They need the same things, so they wait as one.

    A line is over once it is empty, and heaps drop it when they meet it.
    """

    node: Node
    pool: Pool
    slots: int
    limits: tuple[Limit, ...]
    rank: tuple[int, datetime, int, int]
    waiting: dict[int, Instance] = field(default_factory=dict)
    sponsor: Limit | None = None
    """The limit that let it out to try again, and lets out its next line when this one leaves."""
    passes: int = 0
    _order: list[int] = field(default_factory=list)

    def __lt__(self, other: Line) -> bool:
        return self.rank < other.rank

    def add(self, instance: Instance) -> None:
        self.waiting[instance.map_index] = instance
        heapq.heappush(self._order, instance.map_index)

    def first(self) -> Instance:
        while self._order[0] not in self.waiting:
            heapq.heappop(self._order)
        return self.waiting[self._order[0]]

    def obstacle(self) -> Limit | Pool | None:
        """What stops it, other than its pool being busy."""
        if not self.pool.exists or self.slots > self.pool.size:
            return self.pool
        for limit in self.limits:
            if limit.room <= 0:
                return limit
        return None
