"""What a task costs the scheduler, and so how many tasks a second a cluster can be given.

The scheduler is the real one, in a process of its own, with every commit synced to disk. The
workers are stand-ins, so that two cores can make the load of many machines.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from benchmarks.ceiling_workers import StandIn
from tests.support.product import Product
from tests.support.servers import Postgres
from turbofan.core.spec import DEFAULT_POOL, DagSource, DagSpec, Output, TaskSpec
from turbofan.protocol.commands import EditPool, TriggerRun
from turbofan.protocol.dags import ParsedFile, SyncFile
from turbofan.protocol.messages import Author
from turbofan.store.tables.logs import log_chunks
from turbofan.store.tables.runs import runs, task_instances
from turbofan.store.tables.taskdata import rendered_fields, xcoms

WORKERS = 8
SLOTS = 256
CLIENTS = 32
SMALL_RUN = 4
CHAIN = 200


def dag_file(dag_id, tasks):
    limits = {"max_active_tasks": SLOTS, "max_active_runs": SLOTS}
    spec = DagSpec(dag_id, tuple(tasks), is_paused_upon_creation=False, **limits)
    return ParsedFile(DagSource("dags-folder", f"{dag_id}.py"), (spec,))


def line(length):
    return [TaskSpec(f"hop{n:03}", (f"hop{n - 1:03}",) if n else ()) for n in range(length)]


async def numbers(task):
    return list(range(task.conf["size"]))


async def same(task):
    return (await task.ask("GetXComElement", "numbers", index=task.key.map_index))["value"]


async def hop(number, task):
    return await task.pull(f"hop{number - 1:03}") + 1 if number else 0


MAP = [TaskSpec("numbers"), TaskSpec("same", ("numbers",), length=Output("numbers"))]
GRAPHS = {"map": MAP, "small": line(SMALL_RUN), "chain": line(CHAIN)}
FILES = {dag_id: dag_file(dag_id, tasks) for dag_id, tasks in GRAPHS.items()}
BODIES = {"numbers": numbers, "same": same} | {f"hop{n:03}": partial(hop, n) for n in range(CHAIN)}


async def trigger(link, dag_id, **conf):
    await link.call(TriggerRun(dag_id, conf=conf, author=Author("admin", "rest_api")))


async def wide_map(link, size):
    """Like the other workloads, this starts its runs and returns what their tasks must return."""
    await trigger(link, "map", size=size)
    return [list(range(size)), *range(size)]


async def small_runs(link, size):
    turns = iter(range(size // SMALL_RUN))

    async def client():
        for _ in turns:
            await trigger(link, "small")

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return [*range(SMALL_RUN)] * (size // SMALL_RUN)


async def chain(link, size):
    await trigger(link, "chain")
    return [*range(CHAIN)]


WORKLOADS = {"map": wide_map, "small": small_runs, "chain": chain}
TITLES = {"map": "one wide map", "small": "runs of 4 tasks", "chain": "one task at a time"}


def check(database, dag_id, expected):
    """Each run and task has succeeded at its first try, and all that was sent is stored."""

    def rows(table, *names):
        query = sa.select(*table.c[names]).join_from(table, runs).where(runs.c.dag_id == dag_id)
        return connection.execute(query.order_by(*table.primary_key)).all()

    with database.read() as connection:
        assert [value for (value,) in rows(xcoms, "value")] == expected
        states = sa.select(runs.c.state).where(runs.c.dag_id == dag_id)
        assert set(connection.scalars(states)) == {"success"}
        instances = rows(task_instances, "state", "try_number", "attempt", "startup")
        assert [(*row[:3], row.startup["warm"]) for row in instances] == [
            ("success", 1, None, True)
        ] * len(expected)
        assert len(rows(rendered_fields, "run")) == len(expected)
        assert len(rows(log_chunks, "run")) == 2 * len(expected)


async def measure(store, product, scheduler, options):
    def costs():
        print(file=scheduler.stdin, flush=True)
        return json.loads(scheduler.stdout.readline()) | {"wall_s": time.perf_counter()}

    async with asyncio.TaskGroup() as tasks:
        ended = asyncio.Semaphore(0)
        workers = [StandIn(product.database, FILES, BODIES, tasks, ended) for _ in range(WORKERS)]
        links = [tasks.create_task(worker.link.run(worker)) for worker in workers]
        for worker in workers:
            await worker.link.connected.wait()
        link = workers[0].link
        await link.call(EditPool(DEFAULT_POOL, slots=SLOTS))
        for file in FILES.values():
            await link.call(SyncFile(file))
        for name in options.workloads:
            before = costs()
            expected = await WORKLOADS[name](link, options.size)
            for _ in expected:
                await ended.acquire()
            each = {key: (value - before[key]) / len(expected) for key, value in costs().items()}
            check(product.database, name, expected)
            print(
                f"| {store} | {TITLES[name]} | {each['cpu_s'] * 1000:.2f} "
                f"| {each['statements']:.2f} | {each['commits']:.2f} | {1 / each['wall_s']:,.0f} |",
                flush=True,
            )
        for each_link in links:
            each_link.cancel()


def on_store(store, options):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = store == "PostgreSQL" and stack.enter_context(Postgres(durable=True))
        product = stack.enter_context(Product(folder))
        product.env |= {
            "TURBOFAN_DATABASE_URL": postgres.new_database() if postgres else "",
            "AIRFLOW__CORE__PARALLELISM": str(SLOTS),
            "AIRFLOW__CORE__MAX_MAP_LENGTH": str(options.size),
        }
        product.database.cipher  # noqa: B018 - makes the store and its key
        profiler = ["-m", "cProfile", "-o", f"{options.profile}.{store}"] if options.profile else []
        command = [sys.executable, *profiler, "-m", "benchmarks.ceiling_scheduler"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        scheduler = stack.enter_context(subprocess.Popen(command, env=product.env, **pipes))
        asyncio.run(measure(store, product, scheduler, options))


def main():
    stores = ["SQLite", "PostgreSQL"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=stores, default=stores)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--size", type=int, default=5000, help="the tasks of a workload")
    parser.add_argument("--profile", metavar="FILE", help="write a profile to FILE.STORE")
    options = parser.parse_args()
    print("| store | workload | CPU, ms a task | statements | commits | tasks a second |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for store in options.stores:
        on_store(store, options)


if __name__ == "__main__":
    main()
