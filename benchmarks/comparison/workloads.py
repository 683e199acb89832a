"""What is measured on an engine, in which order, and at which size."""

import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.comparison import due
from benchmarks.measure import NO_OP_FILES, Bench, idle, install_dags
from tests.support import replay

STEPS, PANDAS_STEPS = 10, 20
"""The lengths that the DAG files give the chains of real work."""
BRIEF_S = 1


@dataclass(frozen=True)
class Workload:
    name: str
    """Also the id of the DAG that it runs, unless `dag_id` is given."""
    label: str
    measure: Callable | None = None
    """Takes the `Bench`, the DAG's id and the size. `Session` itself measures those without."""
    size: int = 0
    is_rate: bool = False
    instead_of: str | None = None
    """For what only Turbofan has: the workload of Airflow's that it is compared with."""
    file: str | None = None
    """Of a real workload."""
    dag_id: str | None = None

    @property
    def dag(self):
        return self.dag_id or self.name


def _hop_ms(bench, dag_id, _):
    return bench.hop_ms(dag_id)


def _step_ms(bench, dag_id, _):
    return bench.hop_ms(dag_id, PANDAS_STEPS if dag_id == "pandas_chain" else STEPS)


def _first_task_ms(bench, *_):
    return statistics.median(bench.first_task_ms() for _ in range(3))


def _whole_run_ms(bench, dag_id, _):
    result = bench.run(dag_id)
    assert result["count"] == 4
    return (result["ended"] - result["triggered"]) * 1000


def _map(name, label, size, **more):
    return Workload(name, label, Bench.per_second, size, is_rate=True, **more)


WIDTH = 300
NO_OP = [
    Workload("chain", "chain, ms a hop", _hop_ms),
    Workload("chain_reuse", "chain with process reuse", _hop_ms, instead_of="chain"),
    Workload("chain_own_parse", "chain parsed for each task", _hop_ms, instead_of="chain"),
    _map("map", "map of {size:,}, tasks a second", WIDTH, dag_id="fan_out"),
    _map("map_reuse", "map with process reuse", WIDTH, dag_id="fan_out_reuse", instead_of="map"),
    _map("stream", "stream of {size:,}, items a second", 100_000, instead_of="map"),
    Workload("trigger", "trigger to the first task's code, ms", _first_task_ms, dag_id="four"),
]
REAL = [
    Workload("pandas_chain", "pandas chain, ms a task", _step_ms, file="pandas_tasks"),
    _map("pandas_map", "pandas map of {size:,}, tasks a second", 60, file="pandas_tasks"),
    Workload("s3", "S3 hook, ms a task", _step_ms, file="s3_hook"),
    Workload("http", "`HttpOperator`, ms a task", _step_ms, file="http_operator"),
    Workload("sql", "SQL on PostgreSQL, ms a task", _step_ms, file="postgres_query"),
    Workload("bash", "`BashOperator`, ms a task", _step_ms, file="bash_operator"),
    Workload("external_python", "`external_python`, ms a task", _step_ms, file="external_python"),
    Workload(
        "factory",
        "one DAG of a file of 500, ms a run",
        _whole_run_ms,
        file="factory",
        dag_id="factory250",
    ),
    Workload("due", "{size:,} DAGs due at once, s to the last end", size=300),
]
SERVER = [
    Workload("shell", "a 4-task DAG from a cold shell, s"),
    Workload("start", "server start, s"),
    Workload("idle_memory", "idle memory (PSS, all processes), MiB"),
    Workload("idle_cpu", "idle CPU, % of a core"),
]
IN_ORDER = [*SERVER, *NO_OP, *REAL]
"""`shell` needs the server to be down, and `due` leaves hundreds of files behind."""


def steady(measure):
    """A brief measurement varies most, so it is made three times."""
    began = time.monotonic()
    first = measure()
    if time.monotonic() - began > BRIEF_S:
        return first
    return statistics.median([first, measure(), measure()])


class Session:
    """One engine through one whole run. Its server starts when a workload first needs it."""

    def __init__(self, engine, services, workloads):
        self._engine, self._services = engine, services
        self._real = [workload for workload in workloads if workload.file]
        self._bench = self._idle = None
        install_dags(engine.dags, NO_OP_FILES)

    def figure(self, workload):
        if workload.name == "shell":
            return steady(self._shell_s)
        if not self._bench:
            self._start()
        if workload.name == "start":
            return self._start_s
        if workload.name in ("idle_memory", "idle_cpu"):
            self._idle = self._idle or idle(self._engine.pids)
            return self._idle[workload.name == "idle_cpu"]
        if workload.name == "due":
            return due.seconds_to_last_end(self._engine, workload.size)
        if workload in self._real:
            self._install_real_dags()
        self._bench.prepare(workload.dag)
        if workload.file and self._engine.learns_imports:
            workload.measure(self._bench, workload.dag, min(workload.size, 4))
        return steady(lambda: workload.measure(self._bench, workload.dag, workload.size))

    def _shell_s(self):
        out = self._engine.folder / "shell.json"
        out.unlink(missing_ok=True)
        began = time.perf_counter()
        process = self._engine.run_from_shell("four", json.dumps({"out": str(out)}))
        seconds = time.perf_counter() - began
        assert process.returncode == 0, process.stdout + process.stderr
        assert json.loads(out.read_text())["count"] == 3
        return seconds

    def _start(self):
        began = time.perf_counter()
        self._engine.start()
        self._start_s = time.perf_counter() - began
        for name, fields in self._services.connections.items():
            replay.call(self._engine.api, "POST", "/connections", {"connection_id": name, **fields})
        bench = Bench(self._engine.api, self._engine.folder)
        bench.prepare("four", "chain", "chain_own_parse", "fan_out")
        bench.first_task_ms()
        self._bench = bench

    def _install_real_dags(self):
        """All at once, so that none is read while another is measured."""
        real, self._real = self._real, []
        install_dags(self._engine.dags, ["steps", *(workload.file for workload in real)])
        self._bench.prepare(*(workload.dag for workload in real))
