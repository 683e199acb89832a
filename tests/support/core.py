"""Drives the core with no store, process or real clock."""

import copy
import dataclasses
import itertools
from datetime import UTC, datetime, timedelta

from turbofan.core.effects import LaunchAttempt
from turbofan.core.engine import Engine
from turbofan.core.graph import Graph
from turbofan.core.model import Backfill, Instance, Run, Version
from turbofan.core.outcomes import Deferred, Failed, Succeeded
from turbofan.core.pace import SavedPace
from turbofan.core.spec import DEFAULT_POOL, DagSource, DagSpec, RunSlot, TaskSpec, TriggerSpec
from turbofan.core.states import RunType, TaskState
from turbofan.core.why import Explainer

START = datetime(2030, 1, 1, tzinfo=UTC)
OK = Succeeded()
ERROR = Failed(retry=True)
DEFER = Deferred(TriggerSpec("some.Trigger", {}, "resume"))


def task(task_id, *upstream, **options):
    return TaskSpec(task_id, upstream, **options)


class Core:
    def __init__(self, parallelism=0, **pools):
        self.now = START
        self.parallelism = parallelism
        self.commands = []
        self.pools = {}
        self.paces = {}
        self._ids = itertools.count(1)
        self._boot()
        for name, slots in {DEFAULT_POOL: 128, **pools}.items():
            self.set_pool(name, slots)

    def _boot(self):
        self.engine = Engine(self.now, self.parallelism, lambda: f"id{next(self._ids)}")
        self.world = self.engine.world
        self.engine.set_workers(has_server=True, owners=[], queues=[], every_queue=True)

    def settle(self):
        effects = self.engine.settle()
        self.commands += effects.commands
        for pool in effects.paced_pools:
            self.paces[pool.name] = SavedPace(pool.pace.free_from, pool.pace.back_off)
        return effects

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        self.engine.tick(self.now)
        return self.settle()

    def set_pool(self, name, slots, include_deferred=False, rate=None):
        self.pools[name] = (slots, include_deferred, rate)
        self.engine.set_pool(name, slots, include_deferred, rate)
        return self.settle()

    def serve(self, *tasks, dag_id="dag", **options):
        self.publish(DagSpec(dag_id, tasks, **{"max_active_tasks": 10_000, **options}))
        self.engine.set_paused(dag_id, False)
        self.settle()

    def publish(self, spec):
        version = Version(next(self._ids), Graph(spec), DagSource("b", "f.py"))
        self.engine.serve(spec.dag_id, version)

    def add_run(self, dag_id="dag", *, age_s=0, run_type=RunType.MANUAL, **options):
        dag, number = self.world.dag(dag_id), next(self._ids)
        slot = RunSlot(self.now - timedelta(seconds=age_s))
        run = Run(number, dag, f"run{number}", run_type, dag.latest, slot, **options)
        self.engine.add_run(run)
        return run

    def trigger(self, dag_id="dag", **options):
        run = self.add_run(dag_id, **options)
        self.settle()
        return run

    def run(self, *tasks, dag_id="dag", **options):
        self.serve(*tasks, dag_id=dag_id, **options)
        return self.trigger(dag_id)

    def backfill(self, max_active_runs):
        return Backfill(next(self._ids), max_active_runs)

    def active(self):
        """The names of the instances that have a process, in the order of their admission."""
        return [name(instance) for instance in self.world.attempts.values()]

    def launches(self):
        return [name(c.instance) for c in self.commands if isinstance(c, LaunchAttempt)]

    def start(self, instance):
        assert self.engine.claim(instance.attempt.id, "worker") is instance
        return instance.attempt.id

    def end(self, instance, outcome=OK, *, length=None, gone=True):
        attempt = self.start(instance)
        if outcome == OK:
            self.engine.record_output(instance, length)
        self.engine.finish(attempt, outcome)
        if gone:
            self.engine.gone(attempt, "exited")
        self.settle()

    def end_all(self):
        while self.world.attempts or self.world.growing:
            for instance in list(self.world.attempts.values()):
                self.end(instance)
            self.wait(0)

    def why(self, subject):
        explainer = Explainer(self.world)
        if isinstance(subject, Run):
            return explainer.run_reason(subject)
        return explainer.task_reason(subject)

    def reload(self, run):
        """Take up a run again from what a store would have kept of it."""
        kept = {
            field.name: getattr(run, field.name)
            for field in dataclasses.fields(run)
            if field.name
            not in ("dag", "nodes", "counts", "live_attempts", "limit", "past_waiters")
        }
        again = Run(dag=self.world.dag(run.dag_id), **kept)
        self.engine.restore_run(again, lambda _: [_stored(i, again) for i in run.instances()])
        return again

    def restart(self):
        old = self.world
        self._boot()
        for pool, saved in self.paces.items():
            self.engine.restore_pace(pool, saved)
        for pool, settings in self.pools.items():
            self.engine.set_pool(pool, *settings)
        for dag in old.dags.values():
            self.engine.serve(dag.dag_id, dag.latest)
            self.engine.set_paused(dag.dag_id, dag.is_paused)
        for run in old.runs.values():
            self.reload(run)


def _stored(instance, run):
    kept = {
        field.name: copy.deepcopy(getattr(instance, field.name))
        for field in dataclasses.fields(instance)
        if field.name not in ("node", "line", "held", "holdings", "steps", "head")
    }
    held = {name: (pool.name, slots) for name, (pool, slots) in instance.holdings.items()}
    return Instance(run.nodes[instance.task_id], **kept), held


def name(instance):
    return instance.task_id + (f"[{instance.map_index}]" if instance.map_index >= 0 else "")


def at(run, task_id, map_index=-1):
    return run.nodes[task_id].instances[map_index]


def states(run):
    return {name(instance): TaskState(instance.state).value for instance in run.instances()}
