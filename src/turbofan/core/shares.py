"""How DAGs of equal priority divide pools and `parallelism` among them.

The lines of one DAG in one waitlist are a `Share`. The share with the fewest tasks under way goes
first, and among equals the one whose last start is longest ago. So a DAG gets its part of a pool
whatever it runs elsewhere, and however many tasks another DAG has waiting. When the first lines of
several waitlists could all start, the next process goes to the one where the DAG with the fewest
processes waits.

Priority between DAGs is `Vertex.precedence`, which leaves out what a weight rule adds up.
"""

import bisect
import itertools
from collections.abc import Iterable
from math import inf

from turbofan.core.model import Instance, Line, Pool, Share


class Shares:
    def __init__(self) -> None:
        self._charged: dict[Instance, Share] = {}
        self._starts = itertools.count(1)

    def note_start(self, share: Share) -> None:
        share.last_start, share.has_reservation = next(self._starts), False
        reorder(share)

    def charge(self, instance: Instance, share: Share) -> None:
        self._charged[instance] = share
        _count(share, 1)

    def release(self, instance: Instance) -> None:
        if share := self._charged.pop(instance, None):
            _count(share, -1)


def _count(share: Share, change: int) -> None:
    share.under_way += change
    share.dag.under_way += change
    reorder(share)


def reserve(share: Share) -> None:
    """Or the DAGs that wait would fall below its count, and take back what was kept for it."""
    share.has_reservation = True
    reorder(share)


def reorder(share: Share) -> None:
    """Move a share to its place in its waitlist, after its counts or its first line changed."""
    queue = share.waitlist.queue
    if share.place:
        del queue[bisect.bisect_left(queue, (share.place,))]
    share.has_reservation &= bool(share.heap)
    share.place = share.heap[0].place() if share.heap else None
    if share.place:
        bisect.insort(queue, (share.place, share))


def claim_to_a_process(line: Line) -> tuple[object, ...]:
    """Orders lines that could all start. Each speaks for the DAGs that wait behind it too."""
    fewest = inf
    for place, share in line.share.waitlist.queue:
        if place[0] != line.rank[0] or not fewest:
            break
        fewest = min(fewest, share.dag.under_way)
    return line.rank[0], fewest, line.share.last_start, line.rank


class Order:
    """The order in which some lines of a pool would start if no task ended meanwhile."""

    def __init__(self, pool: Pool, lines: Iterable[Line]) -> None:
        self._first: dict[Line, int] = {}
        """How many tasks of its own share are before each line."""
        self._ends: dict[Share, dict[float, int]] = {}
        """For each precedence in a share, how many of its tasks have that or a better one."""
        self._best: dict[Share, Line] = {}
        totals: dict[Share, int] = {}
        for line in sorted(lines):
            self._best.setdefault(line.share, line)
            self._first[line] = totals.get(line.share, 0)
            totals[line.share] = self._first[line] + len(line.waiting)
            self._ends.setdefault(line.share, {})[line.rank[0]] = totals[line.share]
        self.slots_before: dict[Line, int] = {}
        """The lines in order, each with the slots that the lines before it want."""
        slots = 0
        for line in sorted(self._first, key=lambda line: line.place(self._first[line])):
            self.slots_before[line] = slots
            slots += len(line.waiting) * line.slots_in(pool)

    def tasks_before(self, line: Line, in_line: int) -> int:
        """For the instance of a line that has `in_line` others of that line before it."""
        count = self._first[line] + in_line
        mine, level, last_start, rank = line.place(count)
        for share, ends in self._ends.items():
            if share is not line.share:
                better = max((end for each, end in ends.items() if each < mine), default=0)
                wins_tie = (share.last_start, self._best[share].rank) < (last_start, rank)
                reached = level - share.load + wins_tie
                count += max(better, min(reached, ends.get(mine, 0)))
        return count
