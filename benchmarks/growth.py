"""How the cost of a task grows with the size of things. Each is measured at n and at 10 n."""

import argparse
import statistics
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.measure import Bench, family, install_dags, pss_mb, rate, total
from tests.support import replay
from tests.support.core import Core, task
from tests.support.product import Product
from tests.support.waiting import wait_for
from turbofan.core.spec import RunSlot
from turbofan.core.states import RunType, TaskState
from turbofan.protocol.commands import ImportDag, PastRun

SMALL_DAG = """
from airflow.sdk import DAG, task
with DAG("small{number}"):
    task(lambda: None, task_id="a")() >> task(lambda: None, task_id="b")()
"""


@contextmanager
def serving(before=lambda product: None):
    with tempfile.TemporaryDirectory() as folder, Product(Path(folder)) as product:
        install_dags(product.dags)
        before(product)
        server = product.serve(env={"AIRFLOW__CORE__MAX_MAP_LENGTH": "100000"})
        bench = Bench(server.api, product.folder)
        bench.prepare("chain", "fan_out", "fan_out_reuse", "group_reuse")
        yield product, server, bench


def report(label, sizes, cost_ms, unit="task"):
    small, large = map(cost_ms, sizes)
    print(
        f"{label}: {small:.3f} ms a {unit} at {sizes[0]:,}, {large:.3f} at {sizes[1]:,} "
        f"({large / small - 1:+.0%})",
        flush=True,
    )


def usual_hop_ms(bench):
    return statistics.median(bench.hop_ms("chain") for _ in range(3))


def maps():
    sizes = (10_000, 100_000)
    with serving() as (_, _, bench):
        report("map", sizes, lambda n: 1000 / bench.per_second("fan_out_reuse", n))
        report("mapped group", sizes, lambda n: 500 / bench.per_second("group_reuse", n // 2))


def neighbour():
    """The map's own tasks are kept from running, so that only its expansion is felt."""
    wide = """
        from airflow.sdk import DAG
        from workloads import numbers, same
        with DAG("expands"):
            same.override(pool="closed").expand(n=numbers())
    """
    with serving(lambda product: product.write("expands.py", wide)) as (_, server, bench):
        bench.prepare("expands")
        usual = usual_hop_ms(bench)
        run, _, _ = bench.start("expands", size=100_000)
        instances = f"/api/v2{run}/taskInstances/same"
        wait_for(lambda: server.api.get(f"{instances}/0").is_success)
        during = bench.hop_ms("chain")
        assert not server.api.get(f"{instances}/99999").is_success, "the expansion ended first"
        print(f"a neighbour's hop: {usual:.1f} ms, and {during:.1f} while 100,000 expand")


def waiting():
    """The core alone: tasks go one by one through a pool of 4 that the rest wait for."""

    def cost_ms(size):
        core = Core(db=4)
        core.run(task("t", pool="db", length=size))
        while core.world.growing:
            core.wait(0)
        began = time.perf_counter()
        for _ in range(5000):
            core.end(next(iter(core.world.attempts.values())))
        seconds = time.perf_counter() - began
        # Each of them is admitted, claimed and finished.
        print(f"  {3 * 5000 / seconds:,.0f} transitions a second with {size:,} waiting")
        return seconds / 5

    report("waiting on a full pool", (10_000, 100_000), cost_ms)


def files():
    hops = {}

    def cost_ms(size):
        with serving() as (product, server, bench):
            began = time.perf_counter()
            for number in range(size):
                product.write(f"small{number}.py", SMALL_DAG.format(number=number))
            query = {"dag_id_pattern": "small", "limit": 1}

            def served():
                time.sleep(0.1)
                errors = replay.call(server.api, "GET", "/importErrors", limit=1)["import_errors"]
                assert not errors, errors
                return replay.call(server.api, "GET", "/dags", **query)["total_entries"]

            wait_for(lambda: served() == size, 600)
            seconds = time.perf_counter() - began
            hops[size] = usual_hop_ms(bench)
            print(f"  {pss_mb(family(server.process.pid)):.0f} MiB with {size:,} files")
        return seconds / size * 1000

    report("reading DAG files", (100, 1000), cost_ms, "file")
    report("hop beside DAG files", (100, 1000), hops.get)


def history():
    tasks = tuple((f"hop{n}", -1, TaskState.SUCCESS) for n in range(4))

    def past_run(number):
        when = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(minutes=number)
        return PastRun(f"old{number}", RunType.MANUAL, "success", RunSlot(when, when), tasks=tasks)

    def cost_ms(size):
        with serving() as (product, _, bench):
            for first in range(0, size, 2000):
                runs = tuple(map(past_run, range(first, first + 2000)))
                product.call(ImportDag("chain", False, runs))
            return usual_hop_ms(bench)

    report("hop after finished runs", (10_000, 100_000), cost_ms)


def soak():
    """50,000 tasks, each in a fresh process."""
    with serving() as (_, server, bench):
        for done in range(1000, 50_001, 1000):
            speed = rate(bench.run("fan_out", size=1000), 1000)
            if done % 10_000 == 0 or done == 2000:
                processes = family(server.process.pid)
                descriptors = total(processes, lambda process: process.num_fds())
                print(
                    f"after {done:,}: {pss_mb(processes):.0f} MiB, {descriptors} descriptors, "
                    f"{len(processes)} processes, {speed:.0f} tasks a second",
                    flush=True,
                )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (waiting, maps, neighbour, files, history, soak)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    for name in parser.parse_args().parts or parts:
        parts[name]()
