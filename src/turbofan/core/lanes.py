"""How many items each stream in a named pool may have in flight."""

import heapq
from math import inf

from turbofan.core.model import Instance, Pool
from turbofan.core.spec import DEFAULT_POOL
from turbofan.core.task_gate import TaskGate


def adjust(gate: TaskGate, stream: Instance, held: int, wanted: int) -> int:
    """Give a stream its new allowance, knowing that it uses at most `held` lanes until it hears.

    It is charged for the larger of the two, so lanes that it must give back are freed only by a
    later call that shows that their items have ended.
    """
    pool, width = stream.pool, stream.spec.pool_slots
    wanted = max(wanted, 1)
    if pool is None or pool.name == DEFAULT_POOL or width < 1:
        return wanted
    held = min(max(held, 1), stream.slots_held // width)
    gate.set_slots(stream, held * width)
    pool.streams[stream] = wanted

    extra = sum(other.slots_held - other.spec.pool_slots for other in pool.streams)
    spare, is_reserved = _left_by_waiters(gate, pool, pool.free + extra)
    allowance = 1 + _fair_shares(pool, spare)[stream]
    if allowance > held:
        promised = pool.free + extra - spare if spare != inf else 0
        room = 0 if is_reserved else max(pool.free - promised, 0)
        allowance = held + int(min((allowance - held) * width, room)) // width
        gate.set_slots(stream, allowance * width)
    return allowance


def _left_by_waiters(gate: TaskGate, pool: Pool, slots: float) -> tuple[float, bool]:
    """Of `slots`, what the waiters that could start with them leave, and whether one could not."""
    places = gate.parallelism.room
    if slots == inf:
        return slots, False
    startable = (line for line in pool.heap if line.waiting and not line.obstacle())
    for line in heapq.nsmallest(int(max(slots, 0)) + 1, startable):
        count = min(len(line.waiting), places, *(limit.room for limit in line.limits))
        fitting = min(count, max(slots, 0) // line.slots) if line.slots else count
        slots -= max(fitting, 0) * line.slots
        places -= fitting
        if fitting < count:
            return slots, True
    return slots, False


def _fair_shares(pool: Pool, spare: float) -> dict[Instance, int]:
    """Extra lanes for each stream: equal slots, and what one cannot use goes to the others."""
    if spare == inf:
        return {stream: wanted - 1 for stream, wanted in pool.streams.items()}
    shares = {}
    slots = int(max(spare, 0))
    modest_first = sorted(pool.streams, key=lambda s: (pool.streams[s] - 1) * s.spec.pool_slots)
    for done, stream in enumerate(modest_first):
        width = stream.spec.pool_slots
        shares[stream] = min(pool.streams[stream] - 1, slots // (len(modest_first) - done) // width)
        slots -= shares[stream] * width
    return shares
