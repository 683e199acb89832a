"""The one gate that admits tasks.

The ready instances of one task in one run wait in a `Line`. Lines that need the same pools are in
one `Waitlist`, where each DAG has a heap with its best first, and `shares.py` orders the DAGs. A
line that a `Limit` stops is parked at that limit. So the top of a waitlist is the first task that
only its pools block, and no admission looks at more than the tops. `precedence.py` chooses among
those.
"""

import heapq
import itertools
from collections.abc import Iterable, Mapping
from datetime import datetime
from math import inf

from turbofan.core.model import (
    Dag,
    HeldSlots,
    Holding,
    Instance,
    Limit,
    Line,
    Pool,
    PoolNeed,
    Run,
    RunningStep,
    Share,
    Stop,
    TaskNode,
    Waitlist,
)
from turbofan.core.pace import Pace
from turbofan.core.precedence import Precedence
from turbofan.core.reasons import Blocker
from turbofan.core.shares import Shares, reorder
from turbofan.core.spec import TaskSpec

_KEPT_WHILE_DEFERRED = (Blocker.MAX_ACTIVE_TIS_PER_DAG, Blocker.MAX_ACTIVE_TIS_PER_DAGRUN)


class TaskGate:
    def __init__(self, parallelism: int) -> None:
        self.parallelism = Limit(Blocker.PARALLELISM, parallelism or inf)
        self.pools: dict[str, Pool] = {}
        self.paced: dict[Pool, None] = {}
        """The pools whose pace has changed, and is to be stored."""
        self.charged: dict[Instance, None] = {}
        """The running streams whose slots have changed, and are to be stored."""
        self._precedence = Precedence(self._stopped_by)
        self._shares = Shares()
        self._waitlists: dict[tuple[frozenset[Pool], bool, bool], Waitlist] = {}
        self._busy: dict[Waitlist, None] = {}
        self._owners: dict[str, Limit] = {}
        self._queues: dict[str, Limit] = {}
        self._every_queue = False
        self._tickets = itertools.count(1)
        self._stop: Stop = (0, None)

    # Pools and limits

    def pool(self, name: str) -> Pool:
        if name not in self.pools:
            self.pools[name] = Pool(name)
        return self.pools[name]

    def pool_of(self, instance: Instance, name: str) -> Pool:
        """A pool that was renamed stays the same pool to those who hold it."""
        holding = instance.holdings.get(name)
        return holding.pool if holding else self.pool(name)

    def needs_of(self, instance: Instance, slots: Mapping[str, int]) -> tuple[PoolNeed, ...]:
        return tuple(PoolNeed(name, self.pool_of(instance, name), n) for name, n in slots.items())

    def set_pool(self, name: str, slots: int, include_deferred: bool) -> None:
        pool = self.pool(name)
        pool.exists = True
        pool.size = inf if slots < 0 else slots
        pool.include_deferred = include_deferred
        unfit, pool.unfit = pool.unfit, []
        for line in unfit:
            line.stop = self._stopped_by(Blocker.POOL_FULL)
            self._line_up(line)

    def delete_pool(self, name: str) -> None:
        pool = self.pool(name)
        pool.exists = False
        pool.size = 0

    def move_holders(self, old: Pool, new: Pool) -> None:
        for instance in list(old.holders):
            for name, holding in list(instance.holdings.items()):
                if holding.pool is old:
                    self.hold(instance, name, old, 0)
                    self.hold(instance, name, new, holding.slots)
        new.pace, old.pace = old.pace, Pace(old.pace.limit)
        self.paced[new] = None
        new.steps |= old.steps
        old.steps.clear()

    def resize(self, limit: Limit, capacity: float | None) -> None:
        limit.capacity = inf if capacity is None else capacity
        self._reopen(limit)

    def flip(self, switch: Limit, on: bool) -> None:
        self.resize(switch, None if on else 0)

    def task_limit(self, dag: Dag, task: TaskSpec) -> Limit:
        """`max_active_tis_per_dag`, as the served DAG has it if that has the task."""
        if task.task_id not in dag.task_limits:
            dag.task_limits[task.task_id] = Limit(Blocker.MAX_ACTIVE_TIS_PER_DAG)
        limit = dag.task_limits[task.task_id]
        served = dag.latest and dag.latest.graph.tasks.get(task.task_id)
        capacity = (served.spec if served else task).max_active_tis_per_dag
        if limit.capacity != (inf if capacity is None else capacity):
            self.resize(limit, capacity)
        return limit

    def set_workers(self, owners: Iterable[str], queues: Iterable[str], every_queue: bool) -> None:
        self._every_queue = every_queue
        for routes, names, default in (
            (self._owners, set(owners), False),
            (self._queues, set(queues), every_queue),
        ):
            for name in sorted(names | routes.keys()):
                switch = routes.setdefault(name, Limit.switch(Blocker.NO_WORKER))
                self.flip(switch, default or name in names)

    def owner_route(self, owner: str) -> Limit:
        return self._owners.setdefault(owner, Limit.switch(Blocker.NO_WORKER))

    def forget_owner(self, owner: str) -> None:
        self._owners.pop(owner, None)

    # Waiting and starting

    def enqueue(self, instance: Instance) -> None:
        node, task = instance.node, instance.spec
        kept = (bool(instance.held), frozenset(instance.holdings))
        if (line := node.lines.get(kept)) is None:
            slots = {name: n for name, n in task.pools.items() if name not in instance.holdings}
            limits = (*self._switches(node.run, task), *self._limits(node))
            lacking = tuple(limit for limit in limits if limit not in instance.held)
            line = node.lines[kept] = self._open_line(instance, slots, lacking, None)
        line.add(instance)
        instance.line = line

    def withdraw(self, instance: Instance) -> None:
        line, instance.line = instance.line, None
        if line is None:
            return
        del line.waiting[instance.map_index]
        if not line.waiting:
            line.node.lines = {k: v for k, v in line.node.lines.items() if v is not line}
            self._close_line(line)

    def enqueue_step(self, step: RunningStep) -> None:
        """Have a step wait for the slots of its first item."""
        step.line = self._open_line(step.instance, step.slots, (), step)
        step.line.add(step.instance)

    def withdraw_step(self, step: RunningStep) -> None:
        line, step.line = step.line, None
        if line:
            line.waiting.clear()
            self._close_line(line)

    def start_step(self, step: RunningStep) -> None:
        self.withdraw_step(step)
        step.items = 1
        self.charge_steps(step.instance)

    def admit(self, now: datetime) -> Instance | None:
        """Take the best task that may start out of its line, and charge it what it needs."""
        while line := self._next_line(now):
            self._shares.note_start(line.share)
            if line.step:
                self.start_step(line.step)
                continue
            instance = line.first()
            stops = (need.pool.stop for need in line.needs)
            instance.waited_for = max(line.stop, self._stop, *stops)[1]
            self._take_limits(instance, (*line.limits, self.parallelism))
            self._shares.charge(instance, line.share)
            for name, pool, slots in line.needs:
                self.hold(instance, name, pool, slots)
                if line.takes_turn and pool.has_rate:
                    pool.pace.start_task(now.timestamp())
                    self.paced[pool] = None
            self.withdraw(instance)
            return instance
        return None

    def lines_short_of_a_process(self, now: datetime) -> list[Line]:
        """The first lines of the waitlists, where only `parallelism` stops them."""
        busy = [each for each in self._busy if not each.is_for_steps]
        return [
            line
            for line in filter(None, map(self._first_of, busy))
            if all(slots <= pool.free for _, pool, slots in line.needs)
            and line.next_turn(now.timestamp()) <= now.timestamp()
        ]

    def next_deadline(self) -> datetime | None:
        """When a pool's next turn comes, or its patience runs out."""
        return self._precedence.look_again_at

    # Holding

    def restore(self, instance: Instance, held: HeldSlots) -> None:
        """Charge again what a stored instance held, whether or not there is room."""
        if instance.attempt or instance.deferral:
            self._take_limits(instance, (*self._limits(instance.node), self.parallelism))
            needs = self.needs_of(instance, instance.spec.pools)
            self._shares.charge(instance, self._share(instance, needs, _takes_turn(instance), None))
        for name, (pool, slots) in held.items():
            self.hold(instance, name, self.pool(pool), slots)
        if not instance.attempt:
            self.release(instance)

    def release(self, instance: Instance) -> None:
        """Free what an instance with no process holds. A deferred one keeps some of it."""
        deferred = instance.deferral is not None
        self._shares.release(instance)
        held = instance.held
        instance.held = tuple(x for x in held if deferred and x.kind in _KEPT_WHILE_DEFERRED)
        for limit in held:
            if limit not in instance.held:
                del limit.holders[instance]
                self._reopen(limit)
        for step in instance.steps.values():
            self.withdraw_step(step)
            for name in step.slots:
                self.pool_of(instance, name).steps.pop(step, None)
        instance.steps.clear()
        has_trigger = instance.deferral and not instance.deferral.awaits_input
        for name, (pool, _) in list(instance.holdings.items()):
            keeps = has_trigger and pool.include_deferred
            self.hold(instance, name, pool, instance.spec.pools.get(name, 0) if keeps else 0)

    def charge_steps(self, stream: Instance) -> None:
        """Make a stream hold the slots of all the items that its steps may run."""
        totals: dict[str, int] = {}
        for step in stream.steps.values():
            for name, slots in step.slots.items():
                totals[name] = totals.get(name, 0) + step.items * slots
                if step.items:
                    self.pool_of(stream, name).steps[step] = slots
                else:
                    self.pool_of(stream, name).steps.pop(step, None)
        for name, slots in totals.items():
            holding = stream.holdings.get(name)
            if slots != (holding.slots if holding else 0):
                self.hold(stream, name, self.pool_of(stream, name), slots)
                self.charged[stream] = None

    @staticmethod
    def hold(instance: Instance, name: str, pool: Pool, slots: int) -> None:
        """Set how many slots an instance holds of the pool that it knows by this name."""
        before = instance.holdings.pop(name, None)
        change = slots - (before.slots if before else 0)
        pool.used += change
        pool.holders[instance] = pool.holders.get(instance, 0) + change
        if slots:
            instance.holdings[name] = Holding(pool, slots)
        if not pool.holders[instance]:
            del pool.holders[instance]
            pool.stalled_since = None

    @staticmethod
    def _take_limits(instance: Instance, limits: Iterable[Limit]) -> None:
        counted = tuple(limit for limit in limits if not limit.is_switch)
        for limit in counted:
            limit.holders[instance] = None
        instance.held += counted

    # Lines

    def _next_line(self, now: datetime) -> Line | None:
        # A step needs no process, so it goes on while `parallelism` is used up.
        has_room = self.parallelism.room > 0
        if self._busy and not has_room:
            self._stop = self._stopped_by(Blocker.PARALLELISM)
        busy = [each for each in self._busy if has_room or each.is_for_steps]
        firsts = sorted(filter(None, map(self._first_of, busy)), key=Line.place)
        return self._precedence.choose(firsts, now, has_room)

    def _first_of(self, waitlist: Waitlist) -> Line | None:
        while waitlist.queue:
            _, share = waitlist.queue[0]
            line = share.heap[0]
            obstacle = line.obstacle() if line.waiting else None
            if line.waiting and obstacle is None:
                return line
            heapq.heappop(share.heap)
            reorder(share)
            if isinstance(obstacle, Limit):
                heapq.heappush(obstacle.parked.setdefault(share, []), line)
            elif obstacle:
                obstacle.pool.unfit.append(line)
            self._hand_on(line)
        del self._busy[waitlist]
        return None

    def _open_line(
        self,
        instance: Instance,
        slots: Mapping[str, int],
        limits: tuple[Limit, ...],
        step: RunningStep | None,
    ) -> Line:
        run, task, needs = instance.run, instance.spec, self.needs_of(instance, slots)
        takes_turn = _takes_turn(instance)
        rank = (
            # A line before it could be waiting for the very slots that it kept while deferred.
            -inf if instance.holdings and needs and not step else -instance.node.vertex.precedence,
            -task.priority,
            run.slot.logical_date or run.slot.run_after,
            run.id,
            next(self._tickets),
        )
        share = self._share(instance, needs, takes_turn, step)
        line = Line(instance.node, share, needs, limits, rank, takes_turn, step)
        line.stop = self._stopped_by(None)
        for need in needs:
            need.pool.lines[line] = None
        self._line_up(line)
        return line

    def _share(
        self,
        instance: Instance,
        needs: Iterable[PoolNeed],
        takes_turn: bool,
        step: RunningStep | None,
    ) -> Share:
        key = (frozenset(need.pool for need in needs), takes_turn, step is not None)
        if key not in self._waitlists:
            self._waitlists[key] = Waitlist(is_for_steps=step is not None)
        waitlist, dag = self._waitlists[key], instance.run.dag
        if dag not in waitlist.shares:
            waitlist.shares[dag] = Share(dag, waitlist)
        return waitlist.shares[dag]

    def _close_line(self, line: Line) -> None:
        for need in line.needs:
            need.pool.lines.pop(line, None)
        self._hand_on(line)

    def _stopped_by(self, blocker: Blocker | None) -> Stop:
        return next(self._tickets), blocker

    def _line_up(self, line: Line) -> None:
        heapq.heappush(line.share.heap, line)
        reorder(line.share)
        self._busy[line.share.waitlist] = None

    def _reopen(self, limit: Limit) -> None:
        for share in list(limit.parked):
            self._let_out(limit, share)

    def _hand_on(self, line: Line) -> None:
        limit, line.let_out_by = line.let_out_by, None
        if limit:
            self._let_out(limit, line.share)

    def _let_out(self, limit: Limit, share: Share) -> None:
        # One line at a time, or each freed place would wake every line that is parked here.
        parked = limit.parked.get(share)
        while parked and limit.room > 0:
            line = heapq.heappop(parked)
            if line.waiting:
                line.let_out_by, line.stop = limit, self._stopped_by(limit.kind)
                self._line_up(line)
                break
        if not parked:
            limit.parked.pop(share, None)

    def _switches(self, run: Run, task: TaskSpec) -> list[Limit]:
        if run.owner:
            return [self.owner_route(run.owner)]
        switches = [run.dag.unpaused]
        if run.version.source.bundle_version is None:
            switches.append(run.dag.served)
        if not task.is_empty:
            if task.queue not in self._queues:
                self._queues[task.queue] = Limit.switch(Blocker.NO_WORKER)
                self.flip(self._queues[task.queue], self._every_queue)
            switches.append(self._queues[task.queue])
        return switches

    def _limits(self, node: TaskNode) -> list[Limit]:
        task = node.vertex.spec
        if task.is_empty:
            return []
        limits = [node.run.limit, self.task_limit(node.run.dag, task)]
        if task.max_active_tis_per_dagrun is not None:
            if node.limit is None:
                node.limit = Limit(
                    Blocker.MAX_ACTIVE_TIS_PER_DAGRUN, task.max_active_tis_per_dagrun
                )
            limits.append(node.limit)
        return limits


def _takes_turn(instance: Instance) -> bool:
    """A stream's items take the turns, and a task that kept some slots has started already."""
    return not (instance.spec.stream or instance.spec.is_empty or instance.holdings)
