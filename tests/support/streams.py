"""Many small scenarios in one DAG, since a `turbofan run` costs more to start than they do.

    scenarios = Scenarios()
    outcome, scene = scenarios.fixtures()

    @scenarios.tasks("show(double.stream(x=[1, 2]))")
    def test_items_are_doubled(scene):
        assert scene.value("show") == [2, 4]

Each test's tasks are in a task group that bears its name.
"""

import json
import textwrap
from pathlib import Path

import pytest

PRELUDE = '''
import asyncio, json, logging, os, signal, sys, threading, time
from datetime import datetime, timedelta, timezone
from pathlib import Path

from airflow.sdk import (
    DAG, BaseOperator, TaskGroup, Variable, get_current_context, task, task_group
)
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.triggers.base import BaseTrigger, TriggerEvent

NOTES = Path(__file__).parent.parent / "notes"


def notebook(name):
    """What items did, in a file that outlives their process."""
    def note(*values):
        NOTES.mkdir(exist_ok=True)
        with open(NOTES / name, "a") as file:
            file.write(json.dumps(values[0] if len(values) == 1 else values) + "\\n")
    return note


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def try_number():
    return get_current_context()["ti"].try_number


@task
def given(value):
    return value


@task
def same(x):
    return x


@task
def double(x):
    return 2 * x


@task(trigger_rule="none_skipped")
def show(results):
    return list(results)


class Echo(BaseOperator):
    template_fields = ("text",)

    def __init__(self, *, text=None, extra=None, **kwargs):
        super().__init__(**kwargs)
        self.text, self.extra = text, extra

    def execute(self, context):
        return self.text if self.extra is None else [self.text, self.extra]


class After(BaseTrigger):
    def __init__(self, seconds, payload=None):
        super().__init__()
        self.seconds, self.payload = seconds, payload

    def serialize(self):
        arguments = {"seconds": self.seconds, "payload": self.payload}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self):
        await asyncio.sleep(self.seconds)
        yield TriggerEvent(self.payload)
'''


def notes_of(product, name):
    path = product.folder / "notes" / name
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def peak_overlap(spans):
    """The most of these (start, end) pairs that were under way at once."""
    edges = sorted(edge for start, end in spans for edge in ((start, 1), (end, -1)))
    level = peak = 0
    for _, step in edges:
        level += step
        peak = max(peak, level)
    return peak


class Scene:
    """The tasks of one scenario, after the run."""

    def __init__(self, product, outcome, name):
        self.product, self.outcome, self.name = product, outcome, name

    def task(self, task_id, map_index=-1):
        return self.outcome.task(f"{self.name}.{task_id}", map_index)

    def instances(self, task_id):
        return [t for t in self.outcome.tasks if t["task_id"] == f"{self.name}.{task_id}"]

    def value(self, task_id, map_index=-1):
        if self.task(task_id, map_index)["state"] != "success":
            own = [t for t in self.outcome.tasks if t["task_id"].startswith(f"{self.name}.")]
            logs = [Path(t["log_file"]).read_text() for t in own if t["state"] == "failed"]
            pytest.fail(f"{[(t['task_id'], t['state']) for t in own]}\n{''.join(logs)}")
        return self.outcome.value(f"{self.name}.{task_id}", map_index)

    def log(self, task_id, map_index=-1):
        return self.outcome.log(f"{self.name}.{task_id}", map_index)

    def error(self, task_id, map_index=-1):
        """The message with which the task's last try failed."""
        assert self.task(task_id, map_index)["state"] == "failed"
        log = self.log(task_id, map_index)
        [line] = [line for line in log if line["event"] == "Task failed with exception"]
        return line["error_detail"][0]["exc_value"]

    @property
    def notes(self):
        return notes_of(self.product, self.name)


class Scenarios:
    def __init__(self, shared="", dag_arguments="", run_arguments=(), env=None):
        self._shared = textwrap.dedent(shared)
        self._dag_arguments = dag_arguments
        self._run_arguments = run_arguments
        self._env = env
        self._sources = {}

    def tasks(self, source):
        def register(test):
            self._sources[test.__name__] = textwrap.dedent(source).strip("\n")
            return test

        return register

    def fixtures(self):
        @pytest.fixture(scope="module")
        def outcome(request, shared_product):
            chosen = {i.name for i in request.session.items if i.module is request.module}
            env = self._env(shared_product) if self._env else None
            return shared_product.run(self._dag(chosen), *self._run_arguments, env=env)

        @pytest.fixture
        def scene(request, shared_product, outcome):
            return Scene(shared_product, outcome, request.node.name)

        return outcome, scene

    def _dag(self, chosen):
        names = [name for name in self._sources if name in chosen]
        functions = "".join(
            f"\ndef {name}(note):\n{textwrap.indent(self._sources[name], '    ')}\n"
            for name in names
        )
        calls = "".join(
            f"    with TaskGroup({name!r}):\n        {name}(notebook({name!r}))\n" for name in names
        )
        dag = f"with DAG('scenarios', {self._dag_arguments}):\n{calls}"
        return f"{PRELUDE}\n{self._shared}\n{functions}\n{dag}"
