"""Watching a server through its store, and through the times that its tasks record."""

import json
import textwrap
from dataclasses import dataclass

import psutil

from tests.support.waiting import wait_for
from turbofan.protocol.commands import SetPaused, TriggerRun, Why
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.runs import RUNS

# A helper module for DAG files. `span` records when a try ran, and `hold` blocks until released.
JOURNAL = """
import json, os, time
from contextlib import contextmanager
from pathlib import Path

FOLDER = Path(__file__).parent.parent


def note(ti, event):
    line = [event, time.time(), ti.dag_id, ti.run_id, ti.task_id, ti.map_index, ti.try_number]
    with open(FOLDER / "journal", "a") as file:
        file.write("\\n" + json.dumps([*line, os.getpid()]))


@contextmanager
def span(ti):
    note(ti, "start")
    yield
    note(ti, "end")


def hold(name):
    while not (FOLDER / f"release-{name}").exists():
        time.sleep(0.05)
"""
HEADER = """
import os, time
from datetime import datetime, timedelta, timezone
from airflow.sdk import DAG, task
from journal import hold, note, span
"""


@dataclass
class Span:
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    pid: int
    start: float
    last_seen: float
    ended: bool = False


def peak(spans, weight=lambda span: 1):
    edges = sorted(
        e for s in spans for e in [(s.start, 1, weight(s)), (s.last_seen, 0, -weight(s))]
    )
    level = highest = 0
    for _, _, change in edges:
        level += change
        highest = max(highest, level)
    return highest


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Service:
    def __init__(self, product):
        self.product = product
        self.call = product.call
        product.write("journal.py", JOURNAL)

    def write(self, name, source):
        return self.product.write(f"{name}.py", HEADER + textwrap.dedent(source))

    def deploy(self, dag_id, source=None, paused=False):
        if source:
            self.write(dag_id, source)
        wait_for(lambda: self.fetch(DAGS.where(dag_id=dag_id, is_stale=False)), what=dag_id)
        if not paused:
            self.call(SetPaused((dag_id,), False))

    def trigger(self, dag_id, **options):
        return self.call(TriggerRun(dag_id, **options))

    def release(self, name):
        (self.product.folder / f"release-{name}").touch()

    def fetch(self, listing):
        with self.product.database.read() as connection:
            return listing.fetch(connection)

    def runs(self, dag_id, **filters):
        return self.fetch(RUNS.where(dag_id=dag_id, **filters).order_by("run_after"))

    def tasks(self, dag_id, run_id=None, **filters):
        return self.fetch(INSTANCES.where(dag_id=dag_id, run_id=run_id, **filters))

    def await_task(self, dag_id, task_id, state, run_id=None):
        found = lambda: self.tasks(dag_id, run_id, task_id=task_id, state=state)  # noqa: E731
        return wait_for(found, what=f"{task_id} to be {state}")[0]

    def await_run(self, dag_id, run_id, timeout=120):
        ended = lambda: self.runs(dag_id, run_id=run_id, state=["success", "failed"])  # noqa: E731
        return wait_for(ended, timeout, f"{run_id} to end")[0].state

    def await_reason(self, kind, dag_id, run_id=None):
        def found():
            return [w for w in self.call(Why(dag_id, run_id)) if w.reason.kind == kind]

        return wait_for(found, what=f"something to wait for {kind}")[0]

    def spans(self, dag_id=None):
        path, spans = self.product.folder / "journal", {}
        for line in path.read_text().splitlines() if path.exists() else ():
            if not line.endswith("]"):  # still being written, or its writer was killed
                continue
            event, when, *key = json.loads(line)
            span = spans.setdefault(tuple(key), Span(*key, start=when, last_seen=when))
            span.last_seen, span.ended = when, event == "end"
        return [span for span in spans.values() if dag_id in (None, span.dag_id)]
