"""Work for a cluster under faults, whose tasks record the times at which they were alive.

`churn` competes for a pool and for active runs. `anchor` is one task that lasts until released.
"""

import itertools
import time
from collections import defaultdict
from typing import NamedTuple

DAGS = """
    import os, time
    from datetime import timedelta
    from pathlib import Path

    from airflow.sdk import DAG, task

    HERE = Path(__file__).parent

    def tick_until(ti, is_over):
        name = f"{{ti.dag_id}} {{ti.run_id}} {{ti.map_index}} {{ti.try_number}} {{os.getpid()}}"
        with (HERE / "ticks" / name).open("a", buffering=1) as file:
            now = first = time.monotonic()
            while True:
                print(now, file=file)
                if is_over(now - first):
                    return ti.try_number
                time.sleep(0.1)
                now = time.monotonic()

    retrying = dict(retries=50, retry_delay=timedelta(0))

    with DAG("churn", max_active_runs={active_runs}, default_args=retrying):
        @task(pool="scarce")
        def work(part, ti, run_id):
            holds = [HERE / f"hold-{{run_id}}", HERE / f"hold-{{os.getpid()}}"]
            return tick_until(ti, lambda age: age > {task_s} and not any(map(Path.exists, holds)))

        work.expand(part=list(range({width})))

    with DAG("anchor", default_args=retrying):
        @task(queue="anchor")
        def anchor(ti):
            return tick_until(ti, lambda _: (HERE / f"release-{{ti.run_id}}").exists())

        anchor()
"""


class Span(NamedTuple):
    """One process that ran a task, with its first and last sign of life."""

    run_id: str
    map_index: int
    try_number: int
    first: float
    last: float


class Churn:
    def __init__(self, product, *, slots, active_runs, width, task_s):
        self.slots, self.active_runs, self.width, self.task_s = slots, active_runs, width, task_s
        self._folder = product.dags
        (self._folder / "ticks").mkdir()
        product.write("dags.py", DAGS.format(active_runs=active_runs, width=width, task_s=task_s))

    def hold(self, name):
        """The tasks of this run, or the one with this pid, go on until the file is deleted."""
        (file := self._folder / f"hold-{name}").touch()
        return file

    def release_anchor(self, run_id):
        (self._folder / f"release-{run_id}").touch()

    def spans(self, dag_id="churn"):
        found = []
        for file in (self._folder / "ticks").glob(f"{dag_id} *"):
            if ticks := file.read_text().split("\n")[:-1]:
                _, run_id, index, number, _ = file.name.split()
                first, last = float(ticks[0]), float(ticks[-1])
                found.append(Span(run_id, int(index), int(number), first, last))
        return found

    def ticking(self, dag_id="churn", run_ids=None):
        lately = time.monotonic() - 1
        spans = [span for span in self.spans(dag_id) if not run_ids or span.run_id in run_ids]
        return sum(span.last > lately for span in spans)

    def judge(self, tries):
        """`tries` has, by run and map index, the try that is said to have succeeded."""
        spans = self.spans()
        by_task, by_run = defaultdict(list), defaultdict(list)
        for span in sorted(spans):
            by_task[span.run_id, span.map_index].append(span)
            by_run[span.run_id] += span.first, span.last
        assert by_task.keys() == tries.keys(), f"Lost or invented: {by_task.keys() ^ tries.keys()}"
        for key, own in by_task.items():
            for earlier, later in itertools.pairwise(own):
                assert earlier.try_number < later.try_number, f"A try ran twice: {own}"
                assert earlier.last < later.first, f"Tries overlap at {_clock(later.first)}: {own}"
            final = own[-1]
            is_done = final.try_number == tries[key] and final.last - final.first > self.task_s
            assert is_done, f"Try {tries[key]} is said to have been the last, and whole: {own}"
        # Equal, since a limit that was never reached was not tested.
        most, when = _peak((span.first, span.last) for span in spans)
        assert most == self.slots, f"At most {most} tasks ran, at {_clock(when)}"
        most, when = _peak((min(times), max(times)) for times in by_run.values())
        assert most == self.active_runs, f"At most {most} runs were active, at {_clock(when)}"


def _peak(periods):
    """The most periods that hold one moment, and that moment."""
    changes = sorted(change for start, end in periods for change in ((start, 1), (end + 1e-9, -1)))
    levels = itertools.accumulate(step for _, step in changes)
    return max(zip(levels, (when for when, _ in changes), strict=True))


def _clock(moment):
    return time.strftime("%X", time.localtime(time.time() - time.monotonic() + moment))
