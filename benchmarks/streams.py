"""How fast streams are, with checkpoints and results on.

    python -m benchmarks.streams [rates] [io] [scaling] [pipelines] [shards] [stock]

With no argument it runs all but `stock`, which starts Apache Airflow on PostgreSQL to time
`.expand()`. A time is that of the whole task instance, from the scheduler's start and end dates.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil

from tests.support import replay
from tests.support.product import Product

DAGS = Path(__file__).with_name("stream_dags.py")
STOCK_ITEMS = 200
STOCK_DAG = f"""
from airflow.sdk import DAG, task

with DAG("expand"):
    task(lambda value: value, task_id="work").expand(value=list(range({STOCK_ITEMS})))
"""


@dataclass
class Run:
    seconds: float
    log_lines: int
    peak_bytes: dict[str, int]
    """The resident memory of each kind of process."""


class Bench:
    def __init__(self, product, repeats, scale):
        self.product = product
        self.repeats = repeats
        self.scale = scale

    def size(self, items):
        return max(int(items * self.scale), 1)

    def run(self, dag_id, items, watch_memory=False):
        output = self.product.folder / "run.json"
        conf = json.dumps({"items": items})
        with output.open("w") as file:
            process = self.product.start(
                "run",
                DAGS,
                dag_id,
                "--conf",
                conf,
                "--json",
                stdout=file,
                stderr=subprocess.DEVNULL,
            )
        peaks = watch(process) if watch_memory else {}
        assert process.wait() == 0, f"{dag_id} failed: {output.read_text()}"
        work = [t for t in json.loads(output.read_text())["tasks"] if t["task_id"] == "work"]
        return Run(span_s(work), len(Path(work[0]["log_file"]).read_text().splitlines()), peaks)

    def seconds(self, dag_id, items):
        return statistics.median(self.run(dag_id, items).seconds for _ in range(self.repeats))


def span_s(instances):
    began = min(datetime.fromisoformat(each["start_date"]) for each in instances)
    ended = max(datetime.fromisoformat(each["end_date"]) for each in instances)
    return (ended - began).total_seconds()


def watch(process):
    peaks = {}
    root = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            for each in (root, *root.children(recursive=True)):
                words = " ".join(each.cmdline()).split()
                role = "run" if each is root else role_of(words)
                peaks[role] = max(peaks.get(role, 0), each.memory_info().rss)
        time.sleep(0.05)
    return peaks


def role_of(words):
    """A process is titled "turbofan ROLE ...", or runs a module. One that has ended has no name."""
    if "-m" in words:
        return words[words.index("-m") + 1]
    return f"task {words[3]}" if words[1:2] == ["task"] else "".join(words[1:2])


def show(label, value, target=""):
    print(f"{label:<58}{value:>14}   {target}".rstrip(), flush=True)


def rates(bench, stock_rate=None):
    for label, dag_id, items, target in (
        ("no-op @task", "function", 200_000, 20_000),
        ("no-op classic operator", "operator", 20_000, 2_500),
    ):
        items = bench.size(items)
        rate = items / bench.seconds(dag_id, items)
        show(f"{label}, items a second", f"{rate:,.0f}", f"target {target:,}")
        if stock_rate:
            show("  times stock Airflow's .expand()", f"{rate / stock_rate:,.0f}")


def io(bench):
    items = bench.size(64 * 100)
    for label, dag_id in (("a thread pool", "threads"), ("asyncio.gather", "coroutines")):
        share = bench.seconds(f"bare_{dag_id}", items) / bench.seconds(dag_id, items)
        show(f"50 ms items at concurrency 64, against {label}", f"{share:.0%}", "target 90%")


def pipelines(bench):
    items = bench.size(64 * 200)
    share = bench.seconds("bare_pipeline", items) / bench.seconds("waiting_pipeline", items)
    show("three 50 ms steps at concurrency 64, against queues", f"{share:.0%}", "target 90%")
    rate = bench.size(1_000_000) / scaling(bench, "pipeline").seconds
    show("  through three no-op steps, items a second", f"{rate:,.0f}", "target 15,000")


def scaling(bench, dag_id="function"):
    few, many = bench.size(100_000), bench.size(1_000_000)
    small, large = (bench.run(dag_id, items, watch_memory=True) for items in (few, many))
    show(f"{few:,} items, seconds", f"{small.seconds:.1f}")
    show(f"{many:,} items, seconds", f"{large.seconds:.1f}")
    show("  growth in time", f"{large.seconds / small.seconds:.1f}x", "linear is 10x")
    show("  log lines", f"{small.log_lines} and {large.log_lines}", "target: equal")
    for name in sorted(small.peak_bytes.keys() & large.peak_bytes.keys() - {""}):
        before, after = small.peak_bytes[name], large.peak_bytes[name]
        label = f"  peak memory of {name}: {before / 2**20:.0f} to {after / 2**20:.0f} MiB"
        show(label, f"{after / before - 1:+.1%}", "target under 10%")
    return large


def shards(bench):
    items = bench.size(400)
    speed_up = bench.seconds("one_shard", items) / bench.seconds("two_shards", items)
    show("CPU-bound items, shards=2 against one", f"{speed_up:.2f}x", "target 1.7x")


def stock(bench):
    from tests.support.servers import Postgres
    from tests.support.stock_airflow import TUNED, StockAirflow

    folder = bench.product.folder / "stock"
    with Postgres(durable=True) as postgres:
        airflow = StockAirflow(folder, postgres.new_database(), env=TUNED, triggerer=False)
        airflow.write("expand.py", STOCK_DAG)
        with airflow:
            replay.wait_for_dags(airflow.api, ["expand"])
            run = replay.trigger(airflow.api, "expand")
            assert replay.outcome(airflow.api, run, timeout=900, values=False)["state"] == "success"
            instances = replay.items(airflow.api, f"{run}/taskInstances", "task_instances")
    rate = STOCK_ITEMS / span_s(instances)
    show("stock Airflow's .expand(), tuned, items a second", f"{rate:.1f}")
    rates(bench, rate)


def main():
    parts = {part.__name__: part for part in (rates, io, scaling, pipelines, shards, stock)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of items")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder, Product(Path(folder)) as product:
        for name in arguments.parts or [name for name in parts if name != "stock"]:
            parts[name](Bench(product, arguments.repeats, arguments.scale))


if __name__ == "__main__":
    main()
