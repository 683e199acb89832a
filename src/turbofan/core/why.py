"""Explains why a run or a task instance waits, by asking the gates that hold it back."""

import bisect
import shlex
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from itertools import islice
from math import inf

from msgspec.structs import replace

from turbofan.core import readiness, run_gate, stream_slots
from turbofan.core.model import (
    Backfill,
    Dag,
    Instance,
    Limit,
    Line,
    Pool,
    Run,
    RunningStep,
    TaskNode,
)
from turbofan.core.pace import BackOff, rate_text
from turbofan.core.reasons import Blocker, Reason, Ref, Waiter, sentence
from turbofan.core.rules import PENDING
from turbofan.core.shares import Order
from turbofan.core.states import FINISHED, RUN_FINISHED, RunState, TaskState
from turbofan.core.world import World

NAMED_HOLDERS = 10
MAX_DELAYS = 20
_NO_SERVER = Reason(
    Blocker.NO_WORKER,
    "no server is running, or its worker does not answer. Start one: turbofan serve",
)


class Explainer:
    """Good for one moment of one world."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._orders: dict[Pool, Order] = {}
        self._with_process: dict[TaskNode, list[Instance]] = {}
        for instance in world.attempts.values():
            self._with_process.setdefault(instance.node, []).append(instance)

    def waiters(
        self, run: Run, task_id: str | None = None, map_index: int | None = None
    ) -> list[Waiter]:
        if run.state is RunState.QUEUED:
            return [Waiter(run.ref, run.state, self.run_reason(run))]
        found = []
        for name, node in run.nodes.items():
            if task_id not in (None, name) or not node.mask & PENDING:
                continue
            if map_index is None:
                groups = self._alike(node)
            else:
                groups = [(node.instances[map_index], 1)] if map_index in node.instances else []
            for first, count in groups:
                if reason := self.task_reason(first):
                    found.append(Waiter(first.ref, first.state, reason, count))
        return found

    def delays(self, run: Run) -> list[str]:
        """Why a run has not succeeded yet, in sentences, with the causes before their effects."""
        if run.state in RUN_FINISHED:
            ending = f"failed ({run.cause})" if run.state is RunState.FAILED else "succeeded"
            return [f"the run {ending}" + (f" at {_time(run.end_date)}" if run.end_date else "")]
        waiters = sorted(self.waiters(run), key=lambda each: each.reason.kind is Blocker.UPSTREAM)
        lines = []
        for node in run.nodes.values():
            running = [i for i in self._with_process.get(node, ()) if i.state is TaskState.RUNNING]
            if starts := [i.start_date for i in running if i.start_date]:
                count = f" ({len(running)} instances)" if len(running) > 1 else ""
                lines.append(
                    f"{running[0].task_id}{count}: has been running since {_time(min(starts))}"
                )
        lines += map(sentence, waiters)
        more = len(lines) - MAX_DELAYS
        return [*lines[:MAX_DELAYS], f"and {more:,} more"] if more > 0 else lines

    def _alike(self, node: TaskNode) -> list[tuple[Instance, int]]:
        """Instances of a map that are in one state wait alike, so the first speaks for all."""
        lined_up = [(line.first(), len(line.waiting)) for line in node.lines.values()]
        others = [i for i in self._with_process.get(node, ()) if i.state not in FINISHED]
        # Usually every unfinished instance is in a line or has a process. Only if the counts say
        # otherwise is each instance of a wide map looked at.
        if len(others) + sum(count for _, count in lined_up) != node.states.count(PENDING):
            others = [i for i in node.instances.values() if i.state not in FINISHED and not i.line]
        by_state: dict[TaskState, list[Instance]] = {}
        for instance in others:
            by_state.setdefault(instance.state, []).append(instance)
        return lined_up + [
            (min(group, key=lambda instance: instance.map_index), len(group))
            for group in by_state.values()
        ]

    def run_reason(self, run: Run) -> Reason:
        kind = run_gate.obstacle(self._world, run)
        if reason := _switch_reason(kind, run.dag, run.backfill):
            return reason
        if kind is Blocker.NOT_DUE:
            due = run_gate.not_before(run)
            return Reason(kind, f"is not due until {_time(due)}", until=due)
        if kind is None:
            return Reason(Blocker.STARTING, "follows the runs that were queued before it")

        rivals = run_gate.rivals(run)
        holders = tuple(rival.ref for rival in rivals[:NAMED_HOLDERS])
        limit = run_gate.max_active_runs(run)
        if rivals and all(self._is_stuck_behind_queue(rival) for rival in rivals):
            return Reason(Blocker.DEADLOCK, _deadlock(rivals[0], limit), holders)
        queue = run.dag.queues[run.backfill, run.owner]
        position = bisect.bisect_left(queue, run_gate.rank(run), key=run_gate.rank) + 1
        whose = f" of backfill {run.backfill.id}" if run.backfill else ""
        text = f"max_active_runs{whose} is {limit}"
        if rivals:
            text += f", held by {_names(holders, len(rivals))}; {_ordinal(position)} in line"
        return Reason(kind, text, holders, position=position)

    def no_room_reason(self, dag: Dag) -> Reason | None:
        """Why no scheduled run is being created."""
        if dag.latest is None or run_gate.has_room(self._world, dag):
            return None
        if dag.is_paused:
            return _dag_reason(Blocker.PAUSED, dag)
        if not self._world.has_server:
            return _NO_SERVER
        active = dag.active.get(None, {})
        holders = tuple(run.ref for run in islice(active, NAMED_HOLDERS))
        text = f"max_active_runs is {dag.latest.graph.spec.max_active_runs}"
        if holders:
            text += f", held by {_names(holders, len(active))}"
        return Reason(Blocker.MAX_ACTIVE_RUNS, text, holders)

    def backfill_reason(self, dag: Dag, backfill: Backfill) -> Reason | None:
        """Why the next run of a backfill is not being started."""
        kind = run_gate.backfill_obstacle(self._world, dag, backfill)
        if kind is not Blocker.BACKFILL_LIMIT:
            return _switch_reason(kind, dag, backfill)
        active = dag.active.get(backfill, {})
        holders = tuple(run.ref for run in islice(active, NAMED_HOLDERS))
        text = f"max_active_runs of backfill {backfill.id} is {backfill.max_active_runs}"
        if holders:
            text += f", held by {_names(holders, len(active))}"
        return Reason(kind, text, holders)

    def task_reason(self, instance: Instance) -> Reason | None:
        state, due = instance.state, instance.due
        if state in FINISHED:
            return None
        if state is TaskState.RUNNING:
            return next(filter(None, map(self.step_reason, instance.steps.values())), None)
        if instance.line:
            return self._gate_reason(instance, instance.line)
        if state is TaskState.QUEUED:
            return Reason(Blocker.STARTING, "has been admitted, and a worker is about to start it")
        if state is TaskState.DEFERRED and instance.deferral:
            text = f"is deferred until {instance.deferral.trigger.classpath} fires"
            timeout = f", at most until {_time(due)}" if due else ""
            return Reason(Blocker.DEFERRED, text + timeout, until=due)
        if state is TaskState.AWAITING_INPUT:
            timeout = f", at most until {_time(due)}" if due else ""
            text = f"waits for a person's answer{timeout}. See the question: turbofan tasks inbox"
            return Reason(Blocker.AWAITING_INPUT, text, until=due)
        if due and due > self._world.now:
            if state is TaskState.UP_FOR_RESCHEDULE:
                return Reason(Blocker.RESCHEDULE, f"checks again at {_time(due)}", until=due)
            text = f"try {instance.try_number} failed; the next one is due at {_time(due)}"
            return Reason(Blocker.RETRY_DELAY, text, until=due)
        if instance.attempt:
            return Reason(Blocker.PROCESS_ENDING, "waits for its last process to end")
        if due and (timer := self._world.instance_timers.next()) and timer <= due:
            return Reason(Blocker.STARTING, "is due, and follows the tasks that were due before it")
        return self._dependency_reason(instance)

    def step_reason(self, step: RunningStep) -> Reason | None:
        """What holds back the items of a stream that is running."""
        pools = stream_slots.rated_pools(self._world.gate, step)
        own = step.instance.node.paces.get(step.name)
        slowed = [pool for pool in pools if pool.pace.back_off]
        if step.line:
            reason = self._gate_reason(step.instance, step.line)
        elif slowed or (pools and step.wants_turns and not step.short_of):
            reason = self._rate_reason(min(slowed or pools, key=lambda pool: pool.pace.rate))
        elif own and own.back_off and not pools:
            reason = self._back_off_reason(own.back_off, "")
        elif (pool := step.short_of) and pool.size != inf:
            text = (
                f"runs {step.items} of the {step.wanted} items that it could run at once; "
                f"pool '{pool.name}' has {_slots(int(pool.size))}, and {pool.used} held"
            )
            reason = Reason(Blocker.POOL_FULL, text, _refs(pool.holders), pool.name)
        else:
            return None
        return replace(reason, text=f"step '{step.name}' {reason.text}") if step.name else reason

    def _rate_reason(self, pool: Pool) -> Reason:
        if back_off := pool.pace.back_off:
            reason = self._back_off_reason(back_off, f" with all users of pool '{pool.name}'")
            return replace(reason, pool=pool.name)
        text = f"waits its turn in pool '{pool.name}', whose rate is {rate_text(pool.pace.limit)}"
        return Reason(Blocker.POOL_RATE, text, pool=pool.name)

    def _back_off_reason(self, back_off: BackOff, others: str) -> Reason:
        text = f"is slowed to {rate_text(back_off.rate)}{others}, since a server refused calls"
        until = datetime.fromtimestamp(back_off.until, UTC)
        if until <= self._world.now:
            return Reason(Blocker.BACK_OFF, text)
        return Reason(Blocker.BACK_OFF, f"{text}; paused until {_time(until)}", until=until)

    def places(self, pool: Pool) -> Collection[Line]:
        """The lines that only wait their turn, in order."""
        return self._order(pool).slots_before

    def _order(self, pool: Pool) -> Order:
        if pool not in self._orders:
            self._orders[pool] = Order(pool, (line for line in pool.lines if not line.obstacle()))
        return self._orders[pool]

    def _dependency_reason(self, instance: Instance) -> Reason:
        run = instance.run
        judgement = readiness.judge(instance)
        pending = [v for v in judgement.relatives if readiness.seen(instance, [v]) & PENDING]
        if pending:
            names = _names([f"'{vertex.spec.task_id}'" for vertex in pending[:1]], len(pending))
            holders = tuple(
                Ref(run.dag_id, run.run_id, v.spec.task_id) for v in pending[:NAMED_HOLDERS]
            )
            return Reason(Blocker.UPSTREAM, f"waits for {names} ({judgement.cause})", holders)
        if instance.node not in run.past_waiters or run.previous_run_id is None:
            return Reason(Blocker.STARTING, "is being expanded")
        previous = (Ref(run.dag_id, run.previous_run_id, instance.spec.task_id),)
        blocked = run.dag.runs.get(run.previous_run_id)
        is_queued = blocked and blocked.state is RunState.QUEUED
        if blocked and is_queued and (why := self.run_reason(blocked)).kind is Blocker.DEADLOCK:
            return Reason(Blocker.DEADLOCK, why.text, previous)
        also = " and the tasks after it" if instance.spec.wait_for_downstream else ""
        text = f"depends_on_past: needs this task{also} to succeed in {run.previous_run_id}"
        return Reason(Blocker.DEPENDS_ON_PAST, text, previous)

    def _gate_reason(self, instance: Instance, line: Line) -> Reason:
        obstacle, gate = line.obstacle(), self._world.gate
        if isinstance(obstacle, Limit):
            return _limit_reason(obstacle, instance)
        if obstacle:
            _, pool, slots = obstacle
            kind = Blocker.POOL_TOO_SMALL if pool.exists else Blocker.POOL_MISSING
            return Reason(kind, unfit_text(pool, slots), pool=pool.name)
        before = 0
        if instance is not line.first():
            before = sum(index < instance.map_index for index in line.waiting)
        pools = [need.pool for need in line.needs]
        full = [pool for _, pool, slots in line.needs if slots > pool.free]
        rated = [pool for pool in pools if line.takes_turn and pool.has_rate]
        now_s = self._world.now.timestamp()
        if not full and line.next_turn(now_s) > now_s:
            return self._rate_reason(max(rated, key=lambda p: p.pace.next_task_turn(now_s)))
        if not full and gate.parallelism.room <= 0 and not line.step:
            return _limit_reason(gate.parallelism, instance)
        full = full or [
            pool
            for _, pool, slots in line.needs
            if self._order(pool).slots_before[line] + (before + 1) * slots > pool.free
        ]
        if full:
            return self._pool_reason(full[0], line, before)
        # What is left is a line before it that waits for another pool, or for a turn.
        return self._rate_reason(rated[0]) if rated else self._pool_reason(pools[0], line, before)

    def _pool_reason(self, pool: Pool, line: Line, before: int) -> Reason:
        position = self._order(pool).tasks_before(line, before) + 1
        holders = _refs(pool.holders)
        text = f"needs {_slots(line.slots_in(pool))} of pool '{pool.name}'; "
        if holders:
            verb = "is" if pool.used == 1 else "are"
            names = _names([_holder(holders[0], line.first())], len(pool.holders))
            text += f"{pool.used} of {pool.size:.0f} {verb} held by {names}; "
        text += f"{_ordinal(position)} in line"
        return Reason(Blocker.POOL_FULL, text, holders, pool.name, position)

    @staticmethod
    def _is_stuck_behind_queue(run: Run) -> bool:
        """Whether only `depends_on_past` is left to wait for, and leads to a queued run."""
        while run.state is RunState.RUNNING:
            moving = any(n for s, n in run.counts.items() if s not in {*FINISHED, TaskState.NONE})
            previous = run.dag.runs.get(run.previous_run_id or "")
            if moving or not run.past_waiters or previous is None:
                return False
            run = previous
        return run.state is RunState.QUEUED


def unfit_text(pool: Pool, slots: int) -> str:
    remedy = f'turbofan pools set {shlex.quote(pool.name)} {slots} ""'
    if not pool.exists:
        return f"needs pool '{pool.name}', which does not exist. Create it: {remedy}"
    return f"needs {_slots(slots)}, but pool '{pool.name}' has {pool.size:.0f}. Raise it: {remedy}"


def _limit_reason(limit: Limit, instance: Instance) -> Reason:
    if limit.kind in (Blocker.PAUSED, Blocker.NOT_SERVED):
        return _dag_reason(limit.kind, instance.run.dag)
    if limit.kind is Blocker.NO_WORKER:
        if instance.run.owner:
            return Reason(limit.kind, "the `turbofan run` that executes it is not connected")
        return Reason(limit.kind, f"no worker takes tasks from queue '{instance.spec.queue}'")
    holders = _refs(limit.holders)
    text = f"{limit.kind} is {limit.capacity:.0f}"
    if holders:
        text += f", held by {_names([_holder(holders[0], instance)], len(limit.holders))}"
    return Reason(limit.kind, text, holders)


def _switch_reason(kind: Blocker | None, dag: Dag, backfill: Backfill | None) -> Reason | None:
    """For what stops all the runs of a DAG or of a backfill, and otherwise `None`."""
    if kind in (Blocker.PAUSED, Blocker.NOT_SERVED):
        return _dag_reason(kind, dag)
    if kind is Blocker.BACKFILL_PAUSED and backfill:
        return Reason(kind, f"backfill {backfill.id} is paused")
    return _NO_SERVER if kind is Blocker.NO_WORKER else None


def _dag_reason(kind: Blocker, dag: Dag) -> Reason:
    if kind is Blocker.PAUSED:
        return Reason(kind, f"the DAG is paused. Unpause it: turbofan dags unpause {dag.dag_id}")
    return Reason(kind, "the DAG's file is gone or broken. See: turbofan dags list-import-errors")


def _deadlock(holder: Run, limit: int) -> str:
    return (
        f"deadlock: max_active_runs is {limit}, and {holder.run_id} holds a place while it waits, "
        f"through depends_on_past, for {holder.previous_run_id}, which cannot start. "
        f"Raise max_active_runs, or mark {holder.run_id} as failed and then clear it"
    )


def _refs(instances: Iterable[Instance]) -> tuple[Ref, ...]:
    return tuple(instance.ref for instance in islice(instances, NAMED_HOLDERS))


def _holder(ref: Ref, waiter: Instance) -> str:
    """Without its run, a task of the waiter's own DAG could be taken for the waiter itself."""
    is_other_run = ref.dag_id == waiter.run.dag_id and ref.run_id != waiter.run.run_id
    return f"{ref} of run {ref.run_id}" if is_other_run else str(ref)


def _names(some: Collection[object], total: int) -> str:
    first = next(iter(some))
    return f"{first} and {total - 1} other{'s' * (total > 2)}" if total > 1 else str(first)


def _slots(count: int) -> str:
    return f"{count} slot{'s' * (count != 1)}"


def _ordinal(number: int) -> str:
    is_teen = number % 100 in (11, 12, 13)
    return f"{number}{'th' if is_teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _time(moment: datetime) -> str:
    return moment.isoformat(sep=" ", timespec="seconds")
