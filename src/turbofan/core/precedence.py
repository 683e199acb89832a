"""Which line goes next, when several want the same pools.

The first lines of all waitlists are looked at in the order of their place. One that cannot start
*keeps* the slots of one instance in each of its pools, and the lines after it share only the rest.
All pools follow that one order and nothing is taken until all of it is there, so no two tasks
wait for each other, and a wide task or one with several pools is not starved by narrow ones.
Of those that can start, `shares.py` picks one, since `parallelism` may have no room for more.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from turbofan.core.model import Line, Pool, Stop
from turbofan.core.reasons import Blocker
from turbofan.core.shares import claim_to_a_process, reserve

PATIENCE = timedelta(seconds=60)
"""How long free slots are kept for a line while no holder of the pool ends."""


class Precedence:
    def __init__(self, stopped_by: Callable[[Blocker], Stop]) -> None:
        self._stopped_by = stopped_by
        self.look_again_at: datetime | None = None
        """When a line may be able to start though nothing else happens."""
        self._stalled: dict[Pool, Line] = {}
        """The pools in which some line is short of slots, each with the first line in it."""

    def choose(self, firsts: Sequence[Line], now: datetime, tasks_may_start: bool) -> Line | None:
        now_s = now.timestamp()
        kept: dict[Pool, int] = {}
        keepers: dict[Pool, Line] = {}
        kept_turns: dict[Pool, float] = {}
        stalled: dict[Pool, Line] = {}
        turns, ready = [], []
        for line in firsts:
            short = [pool for _, pool, slots in line.needs if slots > pool.free - kept.get(pool, 0)]
            turn = line.next_turn(now_s)
            if not short and turn <= now_s and not _delays_another(line, kept_turns, now_s):
                ready.append(line)
                for _, pool, slots in line.needs:
                    if pool not in kept:
                        pool.stalled_since, pool.overtakers = None, []
                    kept[pool] = kept.get(pool, 0) + slots
                    if line.takes_turn:
                        kept_turns[pool] = now_s
                continue
            for _, pool, slots in line.needs:
                kept[pool] = kept.get(pool, 0) + slots
                keepers.setdefault(pool, line)
                if pool in short:
                    pool.stop = self._stopped_by(Blocker.POOL_FULL)
                elif not short and pool.has_rate:
                    pool.stop = self._stopped_by(Blocker.POOL_RATE)
                if not short and turn > now_s:
                    kept_turns[pool] = min(turn, kept_turns.get(pool, turn))
            stalled |= {pool: keepers[pool] for pool in short}
            if turn > now_s:
                turns.append(turn)
        if ready:
            return min(ready, key=claim_to_a_process) if len(ready) > 1 else ready[0]

        if tasks_may_start:
            for pool in self._stalled.keys() - stalled.keys():
                pool.stalled_since, pool.overtakers = None, []
            self._stalled = stalled
        else:
            self._stalled |= stalled
        # A microsecond more, or rounding could wake the gate just before the turn.
        times = [datetime.fromtimestamp(min(turns) + 1e-6, UTC)] if turns else []
        for pool, keeper in stalled.items():
            if pool.free > 0:
                if (
                    sum(len(each.share.waitlist.queue) for each in firsts if each.slots_in(pool))
                    > 1
                ):
                    reserve(keeper.share)
                if overtaker := _overtaker(pool, keeper, now, tasks_may_start):
                    overtaker.passes -= 1
                    return overtaker
                times.append(_patience_ends(pool, keeper, now))
        self.look_again_at = min(times, default=None)
        return None


def _delays_another(line: Line, kept_turns: dict[Pool, float], now_s: float) -> bool:
    """Whether it would take a turn that an earlier line needs together with another pool's."""
    return line.takes_turn and any(
        pool.has_rate and now_s + 1 / pool.pace.rate > kept_turns[pool]
        for _, pool, _ in line.needs
        if pool in kept_turns
    )


def _patience_ends(pool: Pool, keeper: Line, now: datetime) -> datetime:
    return (pool.stalled_since or now) + PATIENCE * keeper.patience


def _overtaker(pool: Pool, keeper: Line, now: datetime, tasks_may_start: bool) -> Line | None:
    """A line that may use slots that are kept for another.

    A holder may be a sensor that waits for one of the tasks behind. So when no holder has
    ended for a while, each task that is waiting then gets one pass.
    """
    if pool.stalled_since is None:
        pool.stalled_since = now
    elif now >= _patience_ends(pool, keeper, now):
        pool.stalled_since = now
        pool.overtakers = sorted(pool.lines, key=Line.place, reverse=True)
        for line in pool.overtakers:
            line.passes = len(line.waiting)
        if len(keeper.needs) > 1:
            # Or long tasks that end in its pools by turns could overtake it for ever.
            keeper.patience = min(2 * keeper.patience, 2**16)
    while pool.overtakers and not (pool.overtakers[-1].passes and pool.overtakers[-1].waiting):
        pool.overtakers.pop()
    for line in reversed(pool.overtakers):
        if (
            line.passes
            and line.waiting
            and (tasks_may_start or line.step)
            and all(slots <= each.free for _, each, slots in line.needs)
            and line.next_turn(now.timestamp()) <= now.timestamp()
            and not line.obstacle()
        ):
            return line
    return None
