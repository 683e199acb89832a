"""Random DAGs, pools, failures, edits, restarts and event orders.

The checks keep their own books, from the commands that the core gives and the events that it is
given, and trust none of its counters. After the faults stop, every run must end.
"""

import logging
import random
from collections import Counter
from datetime import timedelta
from itertools import pairwise
from typing import get_args

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.core import DEFER, ERROR, OK, Core, task
from turbofan.core import advance, attempts, edits
from turbofan.core.demands import Demand
from turbofan.core.effects import LaunchAttempt
from turbofan.core.outcomes import Crashed, EndedTask, Failed, Fired, Rescheduled, Skipped
from turbofan.core.pace import TURN_VALID_S, Refusal
from turbofan.core.reasons import Blocker
from turbofan.core.spec import DagSpec, Output, StepSpec, StreamSpec, TriggerRule
from turbofan.core.states import FINISHED, RunState, RunType, TaskState
from turbofan.core.why import Explainer

POOLS = ("a", "b", "default_pool")
BAD = {"failed", "upstream_failed"}


def rule_allows(rule, parents):
    seen = set(parents)
    done = seen <= FINISHED
    return not seen or {
        "all_success": seen <= {"success", "removed"},
        "all_failed": seen <= {*BAD, "removed"},
        "all_done": done,
        "all_done_setup_success": done,
        "all_done_min_one_success": done and "success" in seen and "skipped" not in seen,
        "all_skipped": seen <= {"skipped", "removed"},
        "always": True,
        "none_failed": done and not seen & BAD,
        "none_failed_min_one_success": done and not seen & BAD and "success" in seen,
        "none_skipped": done and "skipped" not in seen,
        "one_done": bool(seen & {"success", "failed"}),
        "one_failed": bool(seen & BAD),
        "one_success": "success" in seen,
    }[rule]  # fmt: skip


def random_pools(rng):
    return {pool: rng.randint(1, 3) for pool in rng.sample(POOLS, rng.choice([1, 1, 1, 2, 3]))}


def random_stream(rng, producers):
    steps = [StepSpec(name, random_pools(rng)) for name in "fg"] if rng.random() < 0.4 else []
    eager_input = rng.choice(producers) if producers and rng.random() < 0.5 else None
    return StreamSpec(9, tuple(steps), eager_input=eager_input)


def random_tasks(rng):
    tasks, group = [], {}
    for number in range(rng.randint(1, 8)):
        upstream = [t.task_id for t in tasks if rng.random() < 0.35]
        if group and rng.random() < 0.4:
            group = {}
        shape, roll = group, rng.random()
        if not group and roll < 0.45:
            sources = [t.task_id for t in tasks if not t.is_empty]
            length = Output(rng.choice(sources)) if sources and roll < 0.25 else rng.randint(0, 4)
            upstream += [length.task_id] if isinstance(length, Output) else []
            shape = {"length": length}
            if rng.random() < 0.5:
                shape = group = shape | {"mapped_group": f"group{number}"}
        rule = rng.choice(get_args(TriggerRule)) if rng.random() < 0.4 else "all_success"
        is_empty = rng.random() < 0.1
        producers = [t.task_id for t in tasks if t.task_id in upstream and not t.mapped_group]
        is_stream = not is_empty and rng.random() < 0.25
        stream = random_stream(rng, producers * (rule == "all_success")) if is_stream else None
        pools = {"default_pool": 1} if stream and stream.steps else random_pools(rng)
        (pool, slots), *further = pools.items()
        tasks.append(
            task(
                f"t{number}",
                *dict.fromkeys(upstream),
                trigger_rule=rule,
                pool=pool,
                pool_slots=slots,
                further_pools=dict(further),
                priority=rng.randint(1, 3),
                own_priority=rng.choice([None, 1, 1, 1]),
                retries=rng.randint(0, 2),
                retry_delay_s=rng.choice([0, 20]),
                max_active_tis_per_dag=rng.choice([None, None, 1, 2]),
                max_active_tis_per_dagrun=rng.choice([None, None, 1]),
                is_empty=is_empty,
                depends_on_past=rng.random() < 0.1,
                is_teardown=rng.random() < 0.1,
                stream=stream,
                **shape,
            )
        )
    return tasks


class Simulation:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.core = core = Core(parallelism=rng.choice([2, 5, 50]))
        self.processes = {}  # attempt id -> (key, spec, run id)
        self.items = {}  # attempt id -> how many items each step may be running
        self.rates = {pool: rng.choice([None, None, 0.1, 1]) for pool in POOLS}
        self.starts = {pool: [] for pool in POOLS}
        self.paused_until = dict.fromkeys(POOLS, 0)
        self.over = set()  # keys that have succeeded and were not cleared since
        self.runs = {}
        for pool in POOLS:
            core.set_pool(pool, rng.randint(3, 6), rng.random() < 0.3, self.rates[pool])
        for dag_id in ("x", "y"):
            self.serve(dag_id, random_tasks(rng), rng.randint(1, 3))
            core.engine.set_paused(dag_id, False)
        self.backfill = core.backfill(2)

    def serve(self, dag_id, tasks, max_active_runs):
        spec = DagSpec(
            dag_id,
            tuple(tasks),
            max_active_runs=max_active_runs,
            max_active_tasks=self.rng.randint(1, 6),
            fail_fast=self.rng.random() < 0.1,
            run_timeout_s=self.rng.choice([None] * 9 + [200]),
        )
        self.core.publish(spec)

    def play(self, steps):
        faults = [self.edit, self.resize, self.pause, self.restart, self.redeploy, self.drop_pool]
        faults += [self.edit, self.resize, self.trigger, self.trigger, self.schedule]
        for _ in range(steps):
            for _ in range(self.rng.randint(1, 3)):
                self.rng.choice(faults if self.rng.random() < 0.15 else [self.work])()
            self.settle(self.rng.choice([0, 0, 1, 45]))
        for pool in POOLS:
            size = self.core.pools[pool] = (4, self.rng.random() < 0.3, self.rates[pool])
            self.core.engine.set_pool(pool, *size)
        for dag_id, dag in self.core.world.dags.items():
            self.serve(dag_id, dag.latest.graph.spec.tasks, 2)
            self.core.engine.set_paused(dag_id, False)
        for _ in range(20_000):
            self.settle(0 if self.processes or self.core.world.triggers else 30)
            if not self.core.world.runs:
                break
            self.work(calm=True)
        assert not self.core.world.runs
        gate = self.core.world.gate
        assert not gate.parallelism.holders
        assert not any(p.used or p.steps or p.lines or p.holders for p in gate.pools.values())
        for pool, starts in self.starts.items():
            gaps = [later - earlier for earlier, later in pairwise(sorted(starts))]
            assert not gaps or min(gaps) >= 1 / self.rates[pool] - TURN_VALID_S, "a rate was passed"
        for run in self.runs.values():
            assert run.cause != "all_tasks_deadlocked"

    def work(self, calm=False):
        rng, engine, world = self.rng, self.core.engine, self.core.world
        choices = [*self.processes, *world.triggers]
        if not choices:
            return
        chosen = rng.choice(choices)
        if chosen in world.triggers:
            ends = [Fired(1), Fired(1), Crashed([]), EndedTask("success"), EndedTask("failed")]
            engine.end_trigger(chosen, rng.choice(ends))
            return
        instance = world.attempts.get(chosen)
        state = instance.state if instance and (calm or rng.random() > 0.05) else None
        if state is TaskState.QUEUED:
            assert engine.claim(chosen, "worker")
        elif state is TaskState.RUNNING and instance.spec.stream and rng.random() < 0.7:
            self.report(chosen, instance)
        elif state is TaskState.RUNNING:
            later = Rescheduled(self.core.now + timedelta(seconds=10))
            outcome = rng.choice([OK] * 8 + [ERROR, ERROR, Failed(), Skipped(), DEFER, later])
            if outcome == OK:
                engine.record_output(instance, rng.randint(0, 4))
                self.over.add(instance.key)
            engine.finish(chosen, outcome)
        else:
            del self.processes[chosen]
            engine.gone(chosen, "ended")

    def report(self, attempt, instance):
        rng, spec, now = self.rng, instance.spec, self.core.now.timestamp()
        first = {step.name: 0 for step in spec.stream.steps} or {"": 1}
        held = self.items.setdefault(attempt, first)
        demands = [
            Demand(
                step,
                held[step],
                wanted=rng.randint(0, 9),
                turns_wanted=rng.randint(0, 2),
                accepted=rng.randint(0, 5),
                refusal=Refusal(10, 0) if rng.random() < 0.03 else None,
            )
            for step in held
        ]
        # The pool may have shrunk since the gate gave these steps the slots of a first item.
        granted = {name for name, step in instance.steps.items() if step.items}
        allowances = self.core.engine.allow_steps(instance, demands)
        self.forget_withdrawn()
        grown = set()
        for demand, allowance in zip(demands, allowances, strict=True):
            pools = spec.pools_of_step(demand.step)
            rated = [pool for pool in pools if self.rates[pool]]
            for pool in rated if demand.refusal else ():
                # A pool that is made again later owes no pause for a refusal while it was gone.
                if pool in self.core.pools:
                    self.paused_until[pool] = now + 10
                self.starts[pool] = [when for when in self.starts[pool] if when <= now]
            if (turns := allowance.turns) and len(rated) == 1:
                for turn in range(turns.count):
                    self.note_start(rated[0], now + turns.first_in_s + turn * turns.interval_s)
            if allowance.items is not None:
                assert allowance.items or demand.step or spec.stream.eager_input
                # Items over the allowance may take a while to end.
                held[demand.step] = max(allowance.items, demand.held - rng.randint(0, 2))
                known = max(demand.held, demand.step in granted)
                grown.update(pools if allowance.items > known else ())
        for pool in grown - {"default_pool"}:
            self.check_pool(pool)

    def trigger(self):
        run_type = self.rng.choice([RunType.MANUAL, RunType.OPERATOR_TRIGGERED])
        options = {"dag_id": self.rng.choice("xy"), "run_type": run_type}
        if options["dag_id"] == "x" and self.rng.random() < 0.3:
            options |= {"backfill": self.backfill, "run_type": RunType.BACKFILL}
        run = self.core.add_run(age_s=self.rng.randint(-20, 100), **options)
        self.runs[run.id] = run

    def schedule(self):
        self.settle(0)
        dag_id = self.rng.choice("xy")
        if self.core.engine.has_room(dag_id):
            run_type = self.rng.choice([RunType.SCHEDULED, RunType.ASSET_TRIGGERED])
            run = self.core.add_run(dag_id, run_type=run_type)
            self.runs[run.id] = run
            self.settle(0)
            assert run.state is not RunState.QUEUED, "a scheduled run joined a backlog"

    def redeploy(self):
        self.settle(0)
        dag = self.core.world.dag(self.rng.choice("xy"))
        tasks = random_tasks(self.rng) if self.rng.random() < 0.5 else dag.latest.graph.spec.tasks
        self.serve(dag.dag_id, tasks, self.rng.randint(0, 3))

    def drop_pool(self):
        """Delete a pool, or give it another name and then its own again."""
        self.settle(0)
        pool, engine = self.rng.choice("ab"), self.core.engine
        size = self.core.pools.pop(pool, None)
        if size and self.rng.random() < 0.5:
            engine.delete_pool(pool, successor="renamed")
            engine.set_pool("renamed", *size)
            self.settle(0)
            engine.delete_pool("renamed", successor=pool)
            engine.set_pool(pool, *size)
            self.core.pools[pool] = size
        else:
            engine.delete_pool(pool)

    def edit(self):
        rng, core = self.rng, self.core
        self.settle(0)
        if not self.runs:
            return
        run = rng.choice(list(self.runs.values()))
        run = self.runs[run.id] = core.world.runs.get(run.id) or core.reload(run)
        named = [(rng.choice(list(run.nodes)), rng.choice([None, None, 0]))]
        chosen = edits.select(
            run, named, upstream=rng.random() < 0.3, downstream=rng.random() < 0.6
        )
        roll = rng.random()
        if roll < 0.5:
            core.engine.clear(run, edits.clearable(chosen), "cleared")
            if chosen and rng.random() < 0.7:
                core.engine.rebind(run, run.dag.latest)
        elif roll < 0.8:
            chosen = [instance for instance in chosen if instance.state is not TaskState.REMOVED]
            core.engine.mark(run, chosen, rng.choice([TaskState.SUCCESS, TaskState.FAILED]), "mark")
        else:
            core.engine.mark_run(run, rng.choice(sorted(set(RunState) - {"running"})), "mark")
        self.over -= {i.key for i in run.instances() if i.state is not TaskState.SUCCESS}

    def resize(self):
        self.settle(0)
        pool = self.rng.choice(POOLS)
        slots = self.rng.choice([0, 1, 3, 6, -1])
        size = self.core.pools[pool] = (slots, self.rng.random() < 0.3, self.rates[pool])
        self.core.engine.set_pool(pool, *size)

    def pause(self):
        self.core.engine.set_paused(self.rng.choice("xy"), self.rng.random() < 0.3)

    def restart(self):
        self.settle(0)
        self.core.restart()
        self.runs.update(self.core.world.runs)

    def settle(self, seconds):
        world = self.core.world
        for run in world.runs.values():
            if run.past_waiters:
                unmet = [task_id for task_id in run.nodes if self.rng.random() < 0.5]
                self.core.engine.set_past(run, "earlier", unmet)
        effects = self.core.wait(seconds)
        for run in world.asking_past:
            run.previous_run_id = "earlier"
        self.forget_withdrawn()
        changes = ("its map has", "it is no longer in the DAG")
        self.over -= {i.key for i in effects.instances if i.cause.startswith(changes)}
        for command in effects.commands:
            if isinstance(command, LaunchAttempt) and command.attempt.id in world.attempts:
                self.check_launch(command.instance, command.attempt.id)
        for dag_id, dag in world.dags.items():
            assert dag.under_way == sum(each == dag_id for _, _, each in self.processes.values())
        for run in effects.started_runs:
            self.check_run_limit(run)
        self.check_reasons()

    def forget_withdrawn(self):
        """An attempt that was withdrawn before its claim never gets a process."""
        self.processes = {a: p for a, p in self.processes.items() if a in self.core.world.attempts}

    def check_launch(self, instance, attempt):
        run, spec = instance.run, instance.spec
        assert instance.key not in self.over, "a finished task ran again"
        assert all(key != instance.key for key, _, _ in self.processes.values()), "tries overlap"
        assert run.state is RunState.RUNNING and not run.dag.is_paused
        assert instance.try_number <= instance.max_tries + 1
        self.processes[attempt] = (instance.key, spec, run.dag_id)

        live = self.processes.values()
        per_task = Counter((dag_id, key[1]) for key, _, dag_id in live)
        per_run_task = Counter(key[:2] for key, _, _ in live)
        assert len(live) <= self.core.parallelism
        assert sum(key[0] == run.id for key, _, _ in live) <= run.spec.max_active_tasks
        newest = run.dag.latest.graph.tasks.get(spec.task_id)
        if newest and newest.spec.max_active_tis_per_dag and instance.deferral is None:
            assert per_task[run.dag_id, spec.task_id] <= newest.spec.max_active_tis_per_dag
        assert per_run_task[instance.key[:2]] <= (spec.max_active_tis_per_dagrun or 99)
        if instance.deferral is None:
            for pool in spec.pools:
                self.check_pool(pool)
                if not spec.stream:
                    self.note_start(pool, self.core.now.timestamp())

    def note_start(self, pool, when):
        if self.rates[pool]:
            assert when >= self.paused_until[pool], "a start came during a back-off's pause"
            self.starts[pool].append(when)

    def check_pool(self, pool):
        size = self.core.pools[pool][0]
        counted = self.items if pool != "default_pool" else {}
        used = sum(
            spec.pools_of_step(step).get(pool, 0) * items
            for attempt, (_, spec, _) in self.processes.items()
            for step, items in counted.get(attempt, {"": 1}).items()
        )
        assert size < 0 or used <= size

    def check_run_limit(self, run):
        busy = {key[0] for key, _, _ in self.processes.values()}
        active = [
            other
            for other in self.runs.values()
            if (other.dag_id, other.backfill) == (run.dag_id, run.backfill)
            and (other.state is RunState.RUNNING or other.id in busy)
        ]
        assert len(active) <= (run.backfill or run.dag.latest.graph.spec).max_active_runs

    def check_reasons(self):
        """Whatever waits has a reason that is true, so nothing that could start is left behind."""
        world = self.core.world
        explainer = Explainer(world)
        for run in world.runs.values():
            for waiter in explainer.waiters(run):
                kind = waiter.reason.kind
                if kind is Blocker.PARALLELISM:
                    assert len(self.processes) == self.core.parallelism
                if kind is Blocker.STARTING:
                    node = run.nodes.get(waiter.ref.task_id)
                    assert waiter.state == "queued" or node in world.growing


def bearing(instance, task_id):
    """In one mapped group, a placeholder stands only for the indexes that its map lacks."""
    node, group = instance.run.nodes[task_id], instance.spec.mapped_group
    if not group or node.vertex.spec.mapped_group != group:
        return node.instances.values()
    return [node.instances[i] for i in (instance.map_index, -1) if i in node.instances][:1]


def watch_readiness(monkeypatch):
    """Check each instance against its parents at the moment when it is found ready."""
    schedule = attempts.schedule

    def checked(world, instance, cause):
        if cause == "its dependencies are met":
            spec = instance.spec
            parents = [
                TaskState.UPSTREAM_FAILED
                if other.halted and other.state == "skipped"
                else other.state
                for name in spec.upstream
                for other in bearing(instance, name)
            ]
            if spec.stream and spec.stream.eager_input:
                running = [i.state == "running" for i in bearing(instance, spec.stream.eager_input)]
                for _ in filter(None, running):
                    parents[parents.index("running")] = "success"
            assert rule_allows(spec.trigger_rule, parents), "a task started early"
        schedule(world, instance, cause)

    monkeypatch.setattr(attempts, "schedule", checked)


def simulate(seed, caplog):
    with pytest.MonkeyPatch.context() as monkeypatch:
        # With a step of one, these narrow maps are edited and restarted while they grow.
        monkeypatch.setattr(advance, "GROWTH_STEP", 1 if seed % 2 else advance.GROWTH_STEP)
        Simulation(seed).play(steps=150)
    assert not [record.exc_text for record in caplog.records if record.levelno >= logging.ERROR]


class Crowds:
    """DAGs of any shape in one pool, where only the pool and `parallelism` hold tasks back."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.core = core = Core(parallelism=rng.choice([1, 3, 8]))
        core.set_pool("default_pool", rng.choice([2, 5, 128]))
        self.weights = {dag_id: rng.choice([1, 1, 1, 2]) for dag_id in "wxyz"}
        self.last_start = dict.fromkeys(self.weights, 0)
        self.processes = {}  # attempt id -> DAG id
        self.starts = 0
        for dag_id, weight in self.weights.items():
            count = rng.randint(1, 6)
            tasks = [
                task(
                    f"t{n}",
                    *[f"t{other}" for other in range(n) if rng.random() < 0.3],
                    length=rng.choice([None, None, 6]),
                    priority=weight * (count - n),
                    own_priority=weight,
                )
                for n in range(count)
            ]
            core.serve(*tasks, dag_id=dag_id)

    def play(self, steps):
        rng, core = self.rng, self.core
        for _ in range(steps):
            roll, world = rng.random(), core.world
            if roll < 0.1 or not world.runs:
                core.add_run(rng.choice("wxyz"), age_s=rng.randint(0, 99))
            elif roll < 0.12:
                core.restart()
                self.last_start = dict.fromkeys(self.weights, 0)
            elif world.triggers and roll < 0.3:
                for trigger in list(world.triggers):
                    core.engine.end_trigger(trigger, Fired(1))
            elif self.processes:
                attempt = rng.choice(list(self.processes))
                later = Rescheduled(core.now + timedelta(seconds=3))
                core.engine.claim(attempt, "worker")
                core.engine.finish(attempt, rng.choice([OK, OK, DEFER, later]))
                core.engine.gone(attempt, "ended")
                del self.processes[attempt]
            self.check(core.wait(rng.choice([0, 1])))

    def check(self, effects):
        launches = [each for each in effects.commands if isinstance(each, LaunchAttempt)]
        runs = self.core.world.runs.values()
        left = {run.dag_id for run in runs if any(i.state == "scheduled" for i in run.instances())}
        for done, launch in enumerate(launches):
            held = Counter(self.processes.values())
            waiting = left | {later.instance.run.dag_id for later in launches[done:]}
            claims = {d: (-self.weights[d], held[d], self.last_start[d]) for d in waiting}
            dag_id = launch.instance.run.dag_id
            assert claims[dag_id] == min(claims.values()), "a DAG was passed over"
            self.starts += 1
            self.processes[launch.attempt.id], self.last_start[dag_id] = dag_id, self.starts


def test_each_start_goes_to_the_dag_with_the_best_weight_then_the_fewest_tasks_then_in_turn():
    for seed in range(30):
        crowds = Crowds(seed)
        crowds.play(steps=150)
        assert crowds.starts > 30


SETTINGS = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}


@settings(max_examples=300, derandomize=True, **SETTINGS)
@given(seed=st.integers(0, 2**32))
def test_no_limit_is_exceeded_no_task_starts_early_or_twice_and_every_run_ends(caplog, seed):
    with pytest.MonkeyPatch.context() as monkeypatch:
        watch_readiness(monkeypatch)
        simulate(seed, caplog)


@pytest.mark.slow
def test_the_same_for_many_more_seeds(caplog, monkeypatch):
    watch_readiness(monkeypatch)
    for seed in range(10_000):
        simulate(seed, caplog)
