"""The one gate that admits runs, whatever created them."""

import bisect
from datetime import datetime

from turbofan.core.model import Backfill, Dag, Run
from turbofan.core.reasons import Blocker
from turbofan.core.states import RunState
from turbofan.core.world import World


def not_before(run: Run) -> datetime:
    return max(run.slot.run_after, run.slot.logical_date or run.slot.run_after)


def max_active_runs(run: Run) -> int:
    if run.backfill:
        return run.backfill.max_active_runs
    own = run.spec.max_active_runs
    if run.dag.latest is None:
        return own
    served = run.dag.latest.graph.spec.max_active_runs
    return min(own, served) if run.owner else served


def rivals(run: Run) -> list[Run]:
    """The active runs that count against this one's limit."""
    return [other for other in run.dag.active.get(run.backfill, ()) if other is not run]


def obstacle(world: World, run: Run) -> Blocker | None:
    dag = run.dag
    if run.owner:
        if world.gate.owner_route(run.owner).room <= 0:
            return Blocker.NO_WORKER
    elif blocker := _server_obstacle(world, dag, run.backfill):
        return blocker
    elif not_before(run) > world.now:
        return Blocker.NOT_DUE
    active = dag.active.get(run.backfill, {})
    if len(active) - (run in active) >= max_active_runs(run):
        return Blocker.BACKFILL_LIMIT if run.backfill else Blocker.MAX_ACTIVE_RUNS
    return None


def backfill_obstacle(world: World, dag: Dag, backfill: Backfill) -> Blocker | None:
    """What would keep a new run of a backfill from starting at once."""
    taken = len(dag.active.get(backfill, ())) + len(dag.queues.get((backfill, None), ()))
    is_full = taken >= backfill.max_active_runs
    return _server_obstacle(world, dag, backfill) or (Blocker.BACKFILL_LIMIT if is_full else None)


def _server_obstacle(world: World, dag: Dag, backfill: Backfill | None) -> Blocker | None:
    if dag.latest is None:
        return Blocker.NOT_SERVED
    if dag.is_paused:
        return Blocker.PAUSED
    if not world.has_server:
        return Blocker.NO_WORKER
    return Blocker.BACKFILL_PAUSED if backfill and backfill.is_paused else None


def has_room(world: World, dag: Dag) -> bool:
    """Whether a new scheduled or asset run would start at once, so that no backlog builds."""
    if dag.latest is None or dag.is_paused or not world.has_server:
        return False
    room = dag.latest.graph.spec.max_active_runs - len(dag.active.get(None, ()))
    for (backfill, _), queue in dag.queues.items():
        if backfill is None:
            room -= bisect.bisect_right(queue, world.now, key=not_before)
    return room > 0


def enqueue(world: World, run: Run) -> None:
    bisect.insort(run.dag.queues.setdefault((run.backfill, run.owner), []), run, key=rank)
    world.to_admit[run.dag] = None
    if not_before(run) > world.now:
        world.run_timers.set(not_before(run), run.id)


def withdraw(run: Run) -> None:
    key = (run.backfill, run.owner)
    queue = run.dag.queues[key]
    del queue[bisect.bisect_left(queue, rank(run), key=rank)]
    if not queue:
        del run.dag.queues[key]


def next_to_start(world: World, dag: Dag) -> Run | None:
    """The oldest queued run that may start."""
    heads = (queue[0] for queue in dag.queues.values())
    return min((head for head in heads if not obstacle(world, head)), key=rank, default=None)


def admit(run: Run) -> None:
    withdraw(run)
    occupy(run)


def occupy(run: Run) -> None:
    run.dag.active.setdefault(run.backfill, {})[run] = None


def release_if_idle(world: World, run: Run) -> None:
    active = run.dag.active.get(run.backfill, {})
    if run in active and run.state is not RunState.RUNNING and not run.live_attempts:
        del active[run]
        if not active:
            del run.dag.active[run.backfill]
        world.to_admit[run.dag] = None


def rank(run: Run) -> tuple[float, int]:
    age = not_before(run).timestamp()
    return -age if run.backfill and run.backfill.run_backwards else age, run.id
