"""Measuring a running engine through Airflow's REST API, and checking each result."""

import itertools
import json
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import replay
from tests.support.waiting import wait_for

DAGS = Path(__file__).parent / "dags"
NO_OP_FILES = ("workloads", "four", "chain", "own_parse", "fan_out", "stream")
TIMEOUT_S = 3600


def install_dags(folder, names=NO_OP_FILES):
    for name in names:
        # A running engine must not find half a file.
        draft = shutil.copy(DAGS / f"{name}.py", folder / "draft")
        draft.replace(folder / f"{name}.py")


class Bench:
    def __init__(self, api, folder):
        self.api = api
        self._outs = (folder / f"result-{n}.json" for n in itertools.count())

    def prepare(self, *dag_ids):
        def are_served():
            return all(self.api.get(f"/api/v2/dags/{dag_id}").is_success for dag_id in dag_ids)

        replay.poll(are_served, 180, f"the files of {dag_ids} to be read")
        replay.unpause(self.api, *dag_ids)

    def start(self, dag_id, **conf):
        out = next(self._outs)
        out.unlink(missing_ok=True)
        triggered = time.time()
        run = replay.trigger(self.api, dag_id, conf={"out": str(out), **conf})
        return run, out, triggered

    def finish(self, run, out, triggered):
        """Wait for the result's file, so that asking takes nothing from the engine."""
        deadline = time.monotonic() + TIMEOUT_S
        for polls in itertools.count(1):
            if out.exists():
                break
            assert time.monotonic() < deadline, f"{run} did not end"
            assert polls % 100 or self._state(run) != "failed", f"{run} failed"
            time.sleep(0.05)
        wait_for(lambda: self._state(run) in ("success", "failed"), 120, run)
        assert self._state(run) == "success", f"{run} failed"
        return json.loads(out.read_text()) | {"triggered": triggered}

    def run(self, dag_id, **conf):
        return self.finish(*self.start(dag_id, **conf))

    def hop_ms(self, dag_id, hops=39):
        result = self.run(dag_id)
        assert result["count"] == hops
        return (result["ended"] - result["began"]) / hops * 1000

    def per_second(self, dag_id, size):
        return rate(self.run(dag_id, size=size), size)

    def first_task_ms(self):
        result = self.run("four")
        assert result["count"] == 3
        return (result["began"] - result["triggered"]) * 1000

    def _state(self, run):
        return replay.call(self.api, "GET", run)["state"]


def rate(result, size):
    assert result["total"] == size * (size - 1) // 2
    return size / (result["ended"] - result["began"])


def family(*pids):
    roots = [psutil.Process(pid) for pid in pids]
    return [process for root in roots for process in (root, *root.children(recursive=True))]


def total(processes, measure):
    amount = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            amount += measure(process)
    return amount


def pss_mb(processes):
    return total(processes, lambda process: process.memory_full_info().pss) / 2**20


def idle(pids, seconds=10):
    """The memory in MiB, and the use of one core in percent, children that ended included."""

    def cpu_s():
        return total(family(*pids), lambda process: sum(process.cpu_times()[:4]))

    time.sleep(2)
    before = cpu_s()
    time.sleep(seconds)
    return pss_mb(family(*pids)), (cpu_s() - before) / seconds * 100
