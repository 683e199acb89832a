"""Runs the same DAG files on Turbofan and on tuned stock Airflow, one after the other."""

import argparse
import json
import os
import platform
import statistics
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate

from benchmarks import rivals
from benchmarks.measure import Bench, idle, install_dags
from tests.support.product import Product
from tests.support.servers import Postgres
from tests.support.stock_airflow import TUNED, StockAirflow
from tests.support.waiting import wait_for

WIDTH = 1000
SHORT = 3
"""Times more runs for a figure that takes under a tenth of a second, and so varies most."""
ROWS = [
    # label, Turbofan's figure, Airflow's figure, whether more is better
    ("chain, ms a hop", "hop", "hop", False),
    ("  with process reuse", "hop_reuse", "hop", False),
    ("  parsed for each task", "hop_own_parse", "hop", False),
    (f"{WIDTH:,} mapped tasks, a second", "map", "map", True),
    ("  with process reuse", "map_reuse", "map", True),
    ("  as a stream", "stream", "map", True),
    ("trigger to first task, ms", "first", "first", False),
    ("4 tasks from a cold shell, s", "cold", "cold", False),
    ("server start, s", "start", "start", False),
    ("idle memory (PSS), MiB", "memory", "memory", False),
    ("idle CPU, % of a core", "cpu", "cpu", False),
]


def median(repeats, measure):
    return statistics.median(measure() for _ in range(repeats))


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def cold_s(folder, command):
    out = folder / "cold.json"
    out.unlink(missing_ok=True)
    seconds = timed(lambda: command("--conf", json.dumps({"out": str(out)})).check_returncode())
    assert json.loads(out.read_text())["count"] == 3
    return seconds


def common(bench, pids, repeats):
    bench.prepare("four", "chain", "fan_out")
    bench.first_task_ms()
    memory, cpu = idle(pids)
    return {
        "memory": memory,
        "cpu": cpu,
        "first": median(SHORT * repeats, bench.first_task_ms),
        "hop": median(repeats, lambda: bench.hop_ms("chain")),
        "map": median(repeats, lambda: bench.per_second("fan_out", WIDTH)),
    }


def measure_turbofan(folder, repeats):
    with Product(folder) as product:
        install_dags(product.dags)
        servers = []

        def start():
            servers.append(server := product.serve())
            wait_for(lambda: is_healthy(server.api))

        def start_s():
            if servers:
                servers.pop().stop()
            return timed(start)

        def run_four(*args):
            return product.cli("run", product.dags / "four.py", *args)

        product.cli("db", "migrate").check_returncode()
        figures = {"cold": median(repeats, lambda: cold_s(folder, run_four))}
        figures["start"] = median(repeats, start_s)
        bench = Bench(servers[0].api, folder)
        figures |= common(bench, [servers[0].process.pid], repeats)
        bench.prepare("chain_reuse", "chain_own_parse", "fan_out_reuse", "stream")
        return figures | {
            "hop_reuse": median(repeats, lambda: bench.hop_ms("chain_reuse")),
            "hop_own_parse": median(repeats, lambda: bench.hop_ms("chain_own_parse")),
            "map_reuse": median(repeats, lambda: bench.per_second("fan_out_reuse", WIDTH)),
            "stream": median(SHORT * repeats, lambda: bench.per_second("stream", WIDTH)),
        }


def is_healthy(api):
    health = api.get("/api/v2/monitor/health").json()
    return all(health[part]["status"] == "healthy" for part in ("scheduler", "triggerer"))


def measure_airflow(folder, repeats):
    with Postgres() as postgres:
        airflow = StockAirflow(folder, postgres.new_database(), env=TUNED)
        install_dags(airflow.dags)
        airflow.migrate()

        def start_s():
            airflow.stop()
            return timed(airflow.start)

        def run_four(*args):
            return airflow.cli("dags", "test", "four", *args)

        try:
            figures = {"start": median(repeats, start_s)}
            pids = [process.pid for process in airflow.processes.values()]
            figures |= common(Bench(airflow.api, folder), pids, repeats)
        finally:
            airflow.stop()
        return figures | {"cold": median(repeats, lambda: cold_s(folder, run_four))}


def compare(ours, theirs):
    for label, our_key, their_key, more_is_better in ROWS:
        our, their = ours[our_key], theirs.get(their_key)
        above, below = (our, their) if more_is_better else (their, our)
        yield label, our, their, above / below if above and below else None


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median")
    parser.add_argument("--no-airflow", action="store_true", help="measure Turbofan alone")
    parser.add_argument("--rivals", action="store_true", help="add Prefect, Dagster and DBOS")
    args = parser.parse_args()
    print(
        f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, "
        f"Airflow {version('apache-airflow')}; medians of {args.repeats}\n"
    )
    with tempfile.TemporaryDirectory() as scratch:
        ours = measure_turbofan(Path(scratch, "turbofan"), args.repeats)
        theirs = {} if args.no_airflow else measure_airflow(Path(scratch, "airflow"), args.repeats)
        headers = ("", "Turbofan", "Airflow, tuned", "times better")
        print(tabulate(compare(ours, theirs), headers, floatfmt=",.2f", preserve_whitespace=True))
        print("\nBoth give each task its own process, but for the rows with reuse and the stream.")
        if args.rivals:
            rows = rivals.measure(Path(scratch), WIDTH, args.repeats)
            headers = ("", "a task runs in", "chain, ms a hop", "mapped tasks a second")
            print(f"\n{tabulate(rows, headers, floatfmt=',.2f')}")


main()
