"""How many items each step of a running stream may run at once, and when they may start.

Each running item holds slots of its step's pools. The slots of a step's first item are waited
for in line, like a task's, and stay until the step has nothing to run. The slots of further
items are only borrowed: streams share them evenly, and give them back to any task that waits.
`default_pool` counts the stream as one task, whatever its items do.
"""

import heapq
from collections.abc import Sequence
from math import inf

from turbofan.core.demands import Allowance, Demand, pace_step, resume_back_off
from turbofan.core.model import Instance, Line, Pool, PoolNeed, RunningStep
from turbofan.core.pace import Pace
from turbofan.core.spec import DEFAULT_POOL
from turbofan.core.task_gate import TaskGate


def allow(
    gate: TaskGate, stream: Instance, demands: Sequence[Demand], now: float
) -> list[Allowance]:
    """A step is charged for the larger of what it holds and what it is allowed.

    So slots that it must give back are freed only by a later report, which shows that their
    items have ended.
    """
    steps = [_step(gate, stream, demand.step) for demand in demands]
    assert stream.spec.stream
    for step, demand in zip(steps, demands, strict=True):
        # An eager stream or a pipeline that kept idle slots could block the task that feeds it.
        keeps_first = not step.name and not stream.spec.stream.eager_input
        least = int(keeps_first or bool(step.items and demand.wanted))
        step.items, step.wanted = max(demand.held, least), max(demand.wanted, least)
        if step.line and (step.items or not step.wanted):
            gate.withdraw_step(step)
    gate.charge_steps(stream)
    allowed = [_items_for(gate, step) for step in steps]
    return [
        _pace(gate, step, demand, items, now)
        for step, demand, items in zip(steps, demands, allowed, strict=True)
    ]


def _step(gate: TaskGate, stream: Instance, name: str) -> RunningStep:
    if name not in stream.steps:
        pools = stream.spec.pools_of_step(name)
        counted = {pool: slots for pool, slots in pools.items() if pool != DEFAULT_POOL}
        step = stream.steps[name] = RunningStep(stream, name, tuple(pools), counted)
        # A stream of one task was admitted with the slots of one item.
        step.items = int(not name and counted.keys() <= stream.holdings.keys())
    return stream.steps[name]


def _items_for(gate: TaskGate, step: RunningStep) -> int | None:
    if not step.slots:
        return None
    needs, step.short_of = gate.needs_of(step.instance, step.slots), None
    if not step.items and step.wanted and not step.line:
        gate.enqueue_step(step)
    if step.line and all(slots <= pool.free and len(pool.lines) == 1 for _, pool, slots in needs):
        gate.start_step(step)  # it has no rival, so it need not wait for its next report
    if not step.items or not step.wanted:
        return 0
    allowed = {need.pool: _allowed_by(gate, step, need) for need in needs}
    tightest = min(allowed, key=lambda pool: (allowed[pool], pool.size / pool.steps[step]))
    items = allowed[tightest]
    step.short_of = tightest if items < step.wanted else None
    if items > step.items:
        step.items = items
        gate.charge_steps(step.instance)
    return items


def _allowed_by(gate: TaskGate, step: RunningStep, need: PoolNeed) -> int:
    _, pool, width = need
    borrowed = sum((other.items - 1) * slots for other, slots in pool.steps.items())
    spare, is_reserved = _left_by_waiters(gate, pool, pool.free + borrowed)
    items = 1 + _fair_shares(gate, pool, spare)[step]
    if items <= step.items:
        return items
    promised = pool.free + borrowed - spare if spare != inf else 0
    room = 0 if is_reserved else max(pool.free - promised, 0)
    return step.items + int(min((items - step.items) * width, room)) // width


def _left_by_waiters(gate: TaskGate, pool: Pool, slots: float) -> tuple[float, bool]:
    """Of `slots`, what the waiters that could start with them leave, and whether one could not."""
    places = gate.parallelism.room
    if slots == inf:
        return slots, False
    startable = (line for line in pool.lines if not line.obstacle())
    for line in heapq.nsmallest(int(max(slots, 0)) + 1, startable, key=Line.place):
        count = 1 if line.step else min(_could_start(line, pool), max(places, 0))
        width = line.slots_in(pool)
        fitting = min(count, max(slots, 0) // width)
        slots -= fitting * width
        places -= 0 if line.step else fitting
        if fitting < count:
            return slots, True
    return slots, False


def _could_start(line: Line, pool: Pool) -> float:
    """How many of a line's instances need no more than this pool's slots. The first counts."""
    bounds: list[float] = [len(line.waiting), *(limit.room for limit in line.limits)]
    for _, other, slots in line.needs:
        if other is not pool and other.free != inf:
            bounds.append(max(other.free // slots, 1))
        if line.takes_turn and other.has_rate:
            bounds.append(max(int(other.pace.rate), 1))
    return min(bounds)


def _fair_shares(gate: TaskGate, pool: Pool, spare: float) -> dict[RunningStep, int]:
    """Further items for each step: equal slots, and what one cannot use goes to the others."""
    usable = {step: _usable(gate, step) - 1 for step in pool.steps}
    if spare == inf:
        return usable
    shares = {}
    slots = int(max(spare, 0))
    modest_first = sorted(usable, key=lambda step: usable[step] * pool.steps[step])
    for done, step in enumerate(modest_first):
        width = pool.steps[step]
        shares[step] = min(usable[step], slots // (len(modest_first) - done) // width)
        slots -= shares[step] * width
    return shares


def _usable(gate: TaskGate, step: RunningStep) -> int:
    needs = gate.needs_of(step.instance, step.slots)
    sizes = (int(pool.size) // slots for _, pool, slots in needs if pool.size != inf)
    return max(min([step.wanted, *sizes]), 1)


def rated_pools(gate: TaskGate, step: RunningStep) -> list[Pool]:
    """The pools whose rates the step follows. With none, it has a pace of its own."""
    pools = (gate.pool_of(step.instance, name) for name in step.pools)
    return [pool for pool in pools if pool.has_rate]


def _pace(
    gate: TaskGate, step: RunningStep, demand: Demand, items: int | None, now: float
) -> Allowance:
    pools, own = rated_pools(gate, step), step.instance.node.paces
    step.wants_turns = bool(demand.turns_wanted)
    # Shards are one stream, and so are the streams of a mapped group to the server that they call.
    if not pools and step.name not in own:
        own[step.name] = Pace()
        resume_back_off(own[step.name], demand)
    paces = [pool.pace for pool in pools] or [own[step.name]]
    allowance = pace_step(paces, (step.instance.key, step.name), demand, items, now)
    for pool in pools:
        if allowance.turns:
            waiting = (line for line in pool.lines if line.takes_turn and not line.obstacle())
            count = sum(len(line.waiting) for line in waiting if line.slots_in(pool) <= pool.free)
            pool.pace.keep_for_tasks(min(count, allowance.turns.count), now)
        if allowance.turns or demand.refusal or pool.pace.back_off or demand.back_off:
            gate.paced[pool] = None
    return allowance
