"""The bare work of a real workload: its operators' `execute`, in one warm process with no engine.

`measure` starts this module as a program, since only that process should load Airflow. It writes
no log, renders no template, and finds its Connections in the environment.
"""

import importlib
import json
import os
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.comparison import due
from benchmarks.comparison.workloads import STEPS
from benchmarks.measure import DAGS


def measure(workloads, services, folder):
    """The figures by the workloads' names."""
    folder.mkdir()
    env = os.environ | services.env
    env |= {"AIRFLOW_HOME": str(folder), "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING"}
    for name, fields in services.connections.items():
        env[f"AIRFLOW_CONN_{name.upper()}"] = json.dumps(fields)
    jobs = json.dumps([(workload.name, workload.file, workload.size) for workload in workloads])
    command = [sys.executable, "-m", __name__, folder, jobs]
    process = subprocess.run(command, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-5000:]
    return json.loads((folder / "figures.json").read_text())


def _step_s(file):
    from airflow.sdk import DAG

    module = importlib.import_module(file)
    with DAG("bare"):
        operators = [module.step(f"step{n}", n).operator for n in range(STEPS)]
    began = time.perf_counter()
    counts = [int(operator.execute({"ti": None})) for operator in operators]
    seconds = time.perf_counter() - began
    assert counts == list(range(1, STEPS + 1))
    return seconds / STEPS


def _parse_s(file):
    began = time.perf_counter()
    runpy.run_path(DAGS / f"{file}.py")
    return time.perf_counter() - began


def _due_s(folder, count):
    journal = folder / "journal"
    dag_ids = due.write_dags(folder, count, int(time.time()), journal)
    began = time.perf_counter()
    for dag_id in dag_ids:
        runpy.run_path(folder / f"{dag_id}.py")["sign"].function()
    seconds = time.perf_counter() - began
    assert journal.read_text().split() == dag_ids
    return seconds


def _figure(name, file, size, folder):
    if name == "due":
        return _due_s(folder, size)
    if name == "factory":
        return _parse_s(file) * 1000
    if name == "pandas_map":
        return os.cpu_count() / _step_s(file)
    return _step_s(file) * 1000


def main(folder, jobs):
    sys.path.insert(0, str(DAGS))
    # The first of the three pays for the imports.
    figures = {job[0]: statistics.median(_figure(*job, folder) for _ in range(3)) for job in jobs}
    (folder / "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
