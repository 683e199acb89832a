"""The one gate that admits tasks.

Each pool has a heap of lines, best first. A line that something else stops is parked at that
limit, so the top of a heap is always the first task that only this pool blocks, and no admission
looks at more than the tops.
"""

import heapq
import itertools
from collections.abc import Iterable
from datetime import datetime, timedelta
from math import inf

from turbofan.core.model import Dag, Instance, Limit, Line, Pool, Run, Stop, TaskNode
from turbofan.core.reasons import Blocker
from turbofan.core.spec import TaskSpec

PATIENCE = timedelta(seconds=60)
"""How long freed slots are kept for a wide task while no holder ends."""

_KEPT_WHILE_DEFERRED = (Blocker.MAX_ACTIVE_TIS_PER_DAG, Blocker.MAX_ACTIVE_TIS_PER_DAGRUN)


class TaskGate:
    def __init__(self, parallelism: int) -> None:
        self.parallelism = Limit(Blocker.PARALLELISM, parallelism or inf)
        self.pools: dict[str, Pool] = {}
        self._busy: dict[Pool, None] = {}
        # Tasks that kept their slots while deferred queue here, behind nobody's reservation.
        self._prepaid = Pool("", inf, exists=True)
        self._owners: dict[str, Limit] = {}
        self._queues: dict[str, Limit] = {}
        self._every_queue = False
        self._tickets = itertools.count(1)
        self._stop: Stop = (0, None)

    def pool(self, name: str) -> Pool:
        if name not in self.pools:
            self.pools[name] = Pool(name)
        return self.pools[name]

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
            slots = instance.slots_held
            self.give_up_slots(instance)
            self._take_slots(instance, new, slots)

    def resize(self, limit: Limit, capacity: float | None) -> None:
        limit.capacity = inf if capacity is None else capacity
        self._reopen(limit)

    def flip(self, switch: Limit, on: bool) -> None:
        self.resize(switch, None if on else 0)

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

    def enqueue(self, instance: Instance) -> None:
        node = instance.node
        kept = (bool(instance.held), instance.pool is not None)
        line = node.lines.get(kept)
        is_new = line is None
        if line is None:
            line = node.lines[kept] = self._new_line(instance)
        line.add(instance)
        instance.line = line
        if is_new:
            line.pool.lines[line] = None
            self._line_up(line)

    def withdraw(self, instance: Instance) -> None:
        line, instance.line = instance.line, None
        if line is None:
            return
        del line.waiting[instance.map_index]
        if not line.waiting:
            del line.pool.lines[line]
            line.node.lines = {k: v for k, v in line.node.lines.items() if v is not line}
            self._hand_on(line)

    def admit(self, now: datetime) -> Instance | None:
        """Take the best task that may start out of its line, and charge it what it needs."""
        if not self._busy:
            return None
        if self.parallelism.room <= 0:
            self._stop = self._stopped_by(Blocker.PARALLELISM)
            return None
        candidates = [line for pool in list(self._busy) if (line := self._candidate(pool, now))]
        if not candidates:
            return None
        line = min(candidates)
        pool, instance = line.pool, line.first()
        instance.waited_for = max(line.stop, pool.stop, self._stop)[1]
        if line is pool.heap[0]:
            pool.stalled_since = None
            pool.overtakers = []
        else:
            line.passes -= 1
        self._take_limits(instance, (*line.limits, self.parallelism))
        if pool is not self._prepaid:
            self._take_slots(instance, pool, line.slots)
        self.withdraw(instance)
        return instance

    def restore(self, instance: Instance, pool: str, slots: int) -> None:
        """Charge again what a stored instance held, whether or not there is room."""
        if instance.attempt or instance.deferral:
            self._take_limits(instance, (*self._limits(instance.node), self.parallelism))
        if slots:
            self._take_slots(instance, self.pool(pool), slots)
        if not instance.attempt:
            self.release(instance)

    def release(self, instance: Instance) -> None:
        """Free what an instance with no process holds. A deferred one keeps some of it."""
        deferred = instance.deferral is not None
        held = instance.held
        instance.held = tuple(x for x in held if deferred and x.kind in _KEPT_WHILE_DEFERRED)
        for limit in held:
            if limit not in instance.held:
                del limit.holders[instance]
                self._reopen(limit)
        pool = instance.pool
        has_trigger = instance.deferral and not instance.deferral.awaits_input
        if pool and has_trigger and pool.include_deferred:
            pool.streams.pop(instance, None)
            self.set_slots(instance, instance.spec.pool_slots)
        elif pool:
            self.give_up_slots(instance)

    def give_up_slots(self, instance: Instance) -> None:
        if pool := instance.pool:
            self.set_slots(instance, 0)
            del pool.holders[instance]
            pool.streams.pop(instance, None)
            pool.stalled_since = None
            instance.pool = None

    @staticmethod
    def set_slots(instance: Instance, slots: int) -> None:
        assert instance.pool
        instance.pool.used += slots - instance.slots_held
        instance.slots_held = slots

    def next_deadline(self) -> datetime | None:
        """When a pool's patience runs out."""
        if self.parallelism.room <= 0:
            return None
        stalls = (pool.stalled_since for pool in self._busy if pool.free > 0)
        return min((since + PATIENCE for since in stalls if since), default=None)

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

    def _candidate(self, pool: Pool, now: datetime) -> Line | None:
        while pool.heap:
            line = pool.heap[0]
            obstacle = line.obstacle() if line.waiting else None
            if line.waiting and obstacle is None:
                if line.slots <= pool.free:
                    return line
                pool.stop = self._stopped_by(Blocker.POOL_FULL)
                return self._overtaker(pool, now)
            heapq.heappop(pool.heap)
            if isinstance(obstacle, Limit):
                heapq.heappush(obstacle.parked.setdefault(pool, []), line)
            elif obstacle:
                pool.unfit.append(line)
            self._hand_on(line)
        del self._busy[pool]
        pool.stalled_since = None
        pool.overtakers = []
        return None

    @staticmethod
    def _overtaker(pool: Pool, now: datetime) -> Line | None:
        """A line that may go ahead of the first one, which does not fit.

        A holder may be a sensor that waits for one of the tasks behind. So when no holder has
        ended for a while, each task that is waiting then gets one pass.
        """
        if pool.free <= 0:
            return None
        if pool.stalled_since is None:
            pool.stalled_since = now
        elif now - pool.stalled_since >= PATIENCE:
            pool.stalled_since = now
            pool.overtakers = sorted(pool.lines, reverse=True)
            for line in pool.overtakers:
                line.passes = len(line.waiting)
        while pool.overtakers and not (pool.overtakers[-1].passes and pool.overtakers[-1].waiting):
            pool.overtakers.pop()
        for line in reversed(pool.overtakers):
            if line.passes and line.waiting and line.slots <= pool.free and not line.obstacle():
                return line
        return None

    def _stopped_by(self, blocker: Blocker | None) -> Stop:
        return next(self._tickets), blocker

    def _line_up(self, line: Line) -> None:
        heapq.heappush(line.pool.heap, line)
        self._busy[line.pool] = None

    def _reopen(self, limit: Limit) -> None:
        for pool in list(limit.parked):
            self._let_out(limit, pool)

    def _hand_on(self, line: Line) -> None:
        limit, line.let_out_by = line.let_out_by, None
        if limit:
            self._let_out(limit, line.pool)

    def _let_out(self, limit: Limit, pool: Pool) -> None:
        # One line at a time, or each freed place would wake every line that is parked here.
        parked = limit.parked.get(pool)
        while parked and limit.room > 0:
            line = heapq.heappop(parked)
            if line.waiting:
                line.let_out_by, line.stop = limit, self._stopped_by(limit.kind)
                self._line_up(line)
                break
        if not parked:
            limit.parked.pop(pool, None)

    def _new_line(self, instance: Instance) -> Line:
        node, run, task = instance.node, instance.run, instance.spec
        limits = (*self._switches(run, task), *self._limits(node))
        return Line(
            node,
            pool=self._prepaid if instance.pool else self.pool(task.pool),
            slots=task.pool_slots,
            limits=tuple(limit for limit in limits if limit not in instance.held),
            rank=(
                -task.priority,
                run.slot.logical_date or run.slot.run_after,
                run.id,
                next(self._tickets),
            ),
            stop=self._stopped_by(None),
        )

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

    @staticmethod
    def _take_limits(instance: Instance, limits: Iterable[Limit]) -> None:
        counted = tuple(limit for limit in limits if not limit.is_switch)
        for limit in counted:
            limit.holders[instance] = None
        instance.held += counted

    def _take_slots(self, instance: Instance, pool: Pool, slots: int) -> None:
        instance.pool = pool
        pool.holders[instance] = None
        self.set_slots(instance, slots)
