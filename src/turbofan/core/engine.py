"""The core's interface: every event that can go in, and `settle`, which gives what comes out."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from math import inf
from typing import Any

from msgspec.structs import replace

from turbofan.core import advance, attempts, edits, first_parse, run_gate, runs, stream_slots
from turbofan.core.demands import Allowance, Demand
from turbofan.core.effects import Effects
from turbofan.core.model import (
    UNMAPPED,
    Attempt,
    Backfill,
    Dag,
    HeldSlots,
    Instance,
    Pool,
    Run,
    Version,
)
from turbofan.core.outcomes import Outcome, TriggerOutcome
from turbofan.core.pace import SavedPace
from turbofan.core.states import RunState, RunType, TaskState
from turbofan.core.world import WAITING, World

log = logging.getLogger(__name__)


class Engine:
    """Anyone may read `world`. Only these methods change it."""

    def __init__(self, now: datetime, parallelism: int, new_id: Callable[[], str]) -> None:
        self.world = World(now, parallelism, new_id)

    # Time

    def tick(self, now: datetime) -> None:
        """Begin a batch of events that all happen at `now`."""
        world = self.world
        world.now = now
        for key in world.instance_timers.due(now):
            if instance := world.find(key):
                world.to_judge.append(instance)
        for run_id in world.run_timers.due(now):
            run = world.runs[run_id]
            world.to_review[run] = None
            world.to_admit[run.dag] = None
        if world.growing:
            # Maps that are still being expanded take turns. One gets its next instances now.
            node = next(iter(world.growing))
            world.growing[node] = world.growing.pop(node)
            advance.grow(world, node)

    def next_tick(self) -> datetime | None:
        world = self.world
        if world.growing:
            return world.now
        times = (world.instance_timers.next(), world.run_timers.next(), world.gate.next_deadline())
        return min(filter(None, times), default=None)

    def settle(self) -> Effects:
        """Follow the events so far to their end, and hand over what came of them.

        Tasks are admitted last, so a task's successors are in line before its slot is given away.
        """
        world = self.world
        while True:
            if world.to_judge:
                instance = world.to_judge.popleft()
                self._confined(instance.run, advance.advance, instance)
            elif world.to_review:
                run, _ = world.to_review.popitem()
                self._confined(run, runs.review, run)
            elif world.to_admit:
                dag, _ = world.to_admit.popitem()
                while started := run_gate.next_to_start(world, dag):
                    self._confined(started, runs.start, started)
            elif admitted := world.gate.admit(world.now):
                self._confined(admitted.run, attempts.launch, admitted)
            else:
                effects, world.effects = world.effects, Effects()
                effects.instances |= world.gate.charged
                effects.paced_pools += world.gate.paced
                world.gate.charged.clear()
                world.gate.paced.clear()
                return effects

    def _confined(self, run: Run, step: Callable[[World, Any], None], subject: object) -> None:
        try:
            step(self.world, subject)
        except Exception as error:
            log.exception("Failing run %s of %s", run.run_id, run.dag_id)
            runs.abort(self.world, run, f"a fault in Turbofan: {error!r}")

    # DAGs, pools and workers

    def dag(self, dag_id: str) -> Dag:
        """The core's record of a DAG, which is made when it is first named."""
        return self.world.dag(dag_id)

    def pool(self, name: str) -> Pool:
        """The core's record of a pool, which is made when it is first named."""
        return self.world.gate.pool(name)

    def serve(self, dag_id: str, version: Version | None) -> None:
        world = self.world
        dag = world.dag(dag_id)
        dag.latest = version
        world.gate.flip(dag.served, version is not None)
        for task_id in list(dag.task_limits):
            if version and (vertex := version.graph.tasks.get(task_id)):
                world.gate.task_limit(dag, vertex.spec)
        world.to_admit[dag] = None

    def set_paused(self, dag_id: str, is_paused: bool) -> None:
        dag = self.world.dag(dag_id)
        self.world.gate.flip(dag.unpaused, not is_paused)
        self.world.to_admit[dag] = None

    def pause_backfill(self, dag_id: str, backfill: Backfill, is_paused: bool) -> None:
        backfill.is_paused = is_paused
        self.world.to_admit[self.world.dag(dag_id)] = None

    def set_pool(
        self, name: str, slots: int, include_deferred: bool, rate: float | None = None
    ) -> None:
        """`include_deferred` counts from each task's next deferral, so it overfills no pool."""
        gate = self.world.gate
        gate.set_pool(name, slots, include_deferred)
        pool = gate.pool(name)
        pool.pace.set_limit(rate or inf, self.world.now.timestamp())
        if not include_deferred:
            for instance in list(pool.holders):
                if instance.state is TaskState.DEFERRED and instance.attempt is None:
                    gate.release(instance)
                    self.world.touch(instance)

    def restore_pace(self, name: str, saved: SavedPace) -> None:
        pace = self.world.gate.pool(name).pace
        pace.free_from, pace.back_off = saved.free_from, saved.back_off

    def delete_pool(self, name: str, *, successor: str | None = None) -> None:
        """Its holders run on, and count against the pool that it was renamed to, if any."""
        gate = self.world.gate
        gate.delete_pool(name)
        if successor:
            self.world.effects.instances |= dict.fromkeys(gate.pool(name).holders)
            gate.move_holders(gate.pool(name), gate.pool(successor))

    def set_workers(
        self, *, has_server: bool, owners: Iterable[str], queues: Iterable[str], every_queue: bool
    ) -> None:
        world = self.world
        world.has_server = has_server
        world.gate.set_workers(owners, queues, every_queue)
        world.to_admit.update((dag, None) for dag in world.dags.values() if dag.queues)

    def lose_owner(self, owner: str, cause: str) -> None:
        for run in [run for run in self.world.runs.values() if run.owner == owner]:
            runs.abort(self.world, run, cause)
        self.world.gate.forget_owner(owner)

    # Runs

    def has_room(self, dag_id: str) -> bool:
        return run_gate.has_room(self.world, self.world.dag(dag_id))

    def backfill_has_room(self, dag_id: str, backfill: Backfill) -> bool:
        return not run_gate.backfill_obstacle(self.world, self.world.dag(dag_id), backfill)

    def add_run(self, run: Run, map_index: int = UNMAPPED) -> None:
        """`map_index` is for a run of one task alone."""
        runs.add(self.world, run, map_index)

    def restore_run(
        self, run: Run, load: Callable[[Run], Iterable[tuple[Instance, HeldSlots]]]
    ) -> None:
        """Take up a stored run. `load` makes its instances, once the run has its nodes."""
        runs.prepare(self.world, run)
        runs.restore(self.world, run, load(run))

    def delete_run(self, run: Run) -> None:
        """Forget a run that is not running and has no process."""
        runs.forget(self.world, run)

    def rebind(self, run: Run, version: Version) -> None:
        runs.rebind(self.world, run, version)

    def accept_first_parse(self, run: Run, version: Version) -> None:
        first_parse.accept(self.world, run, version)

    def hand_over(self, run: Run, version: Version, owner: str | None) -> None:
        """Give a run that is not running to another `turbofan run`, or to the server."""
        is_queued = run.state is RunState.QUEUED
        if is_queued:
            run_gate.withdraw(run)
        run.owner = owner
        self.world.effects.runs[run] = None
        runs.rebind(self.world, run, version)
        if is_queued:
            run_gate.enqueue(self.world, run)

    def set_interval(self, run: Run, start: datetime, end: datetime) -> None:
        """For a run that has just been added."""
        run.slot = replace(run.slot, data_interval_start=start, data_interval_end=end)
        self.world.effects.runs[run] = None

    def join_backfill(self, run: Run, backfill: Backfill, conf: dict[str, Any]) -> None:
        """Make a finished run part of a backfill, which is about to clear it."""
        run.backfill, run.run_type = backfill, RunType.BACKFILL
        run.conf = conf or run.conf

    def clear(self, run: Run, instances: Sequence[Instance], cause: str) -> None:
        edits.clear(self.world, run, instances, cause)

    def mark(self, run: Run, instances: Sequence[Instance], state: TaskState, cause: str) -> None:
        edits.mark(self.world, run, instances, state, cause)

    def mark_run(self, run: Run, state: RunState, cause: str) -> None:
        if state is RunState.QUEUED:
            runs.requeue(self.world, run, cause)
        else:
            edits.mark_run(self.world, run, state, cause)

    def take_past_questions(self, changed_dags: Iterable[str]) -> list[Run]:
        """The runs to call `set_past` for: those with new waiters, or with any in these DAGs."""
        world = self.world
        asking, world.asking_past = world.asking_past, {}
        for run in asking:
            run.dag.asked_past[run] = None
        for dag in map(world.dag, changed_dags):
            dag.asked_past = {run: None for run in dag.asked_past if run.past_waiters}
            asking |= dag.asked_past
        return list(asking)

    def set_past(self, run: Run, previous_run_id: str | None, unmet: Collection[str]) -> None:
        """Answer `run.past_waiters`: these tasks have not succeeded in the previous run."""
        run.previous_run_id = previous_run_id
        for node in list(run.past_waiters):
            if node.vertex.spec.task_id not in unmet:
                for instance in run.past_waiters.pop(node):
                    advance.advance(self.world, instance, past_is_met=True)
            elif not any(i.state in WAITING for i in run.past_waiters[node]):
                del run.past_waiters[node]
        self.world.to_review[run] = None

    # Attempts and triggers

    def assign(self, attempt: Attempt, worker: str) -> None:
        """Only this worker may claim an attempt that has just been launched."""
        attempt.worker = worker

    def touch(self, instance: Instance) -> None:
        """Have an instance stored again, so that those who watch its run see a change."""
        self.world.touch(instance)

    def claim(self, attempt_id: str, worker: str, process: Any = None) -> Instance | None:
        return attempts.claim(self.world, attempt_id, worker, process)

    def record_output(self, instance: Instance, length: int | None) -> None:
        """The task stored its return value, which has this length if a map needs it."""
        if length is None and instance.spec.length is not None:
            length = 1
        if instance.output_length != length:
            instance.output_length = length
            self.world.touch(instance)

    def record_skips(
        self,
        instance: Instance,
        *,
        followed: Collection[str] | None = None,
        skipped: Collection[str] | None = None,
    ) -> None:
        """Remember a branch's choice, so that it holds for tasks that are cleared later."""
        skips = set(skipped or ())
        if followed is not None:
            skips |= {child.spec.task_id for child in instance.node.vertex.children} - {*followed}
        instance.skips = frozenset(skips)
        self.world.touch(instance)

    def record_map_label(self, instance: Instance, label: str) -> None:
        instance.map_label = label
        self.world.touch(instance)

    def skip_downstream(self, instance: Instance, task_ids: Iterable[str]) -> None:
        edits.skip_downstream(self.world, instance, task_ids)

    def allow_steps(self, stream: Instance, demands: Sequence[Demand]) -> list[Allowance]:
        return stream_slots.allow(self.world.gate, stream, demands, self.world.now.timestamp())

    def record_head(self, instance: Instance, head: str) -> None:
        instance.head = (instance.process_number, head)

    def finish(self, attempt_id: str, outcome: Outcome, ran_hooks: bool = True) -> Instance | None:
        return attempts.finish(self.world, attempt_id, outcome, ran_hooks)

    def gone(self, attempt_id: str, cause: str) -> None:
        attempts.gone(self.world, attempt_id, cause)

    def take_answer(self, instance: Instance) -> None:
        attempts.take_answer(self.world, instance)

    def end_trigger(self, trigger_id: str, outcome: TriggerOutcome) -> Instance | None:
        return attempts.end_trigger(self.world, trigger_id, outcome)
