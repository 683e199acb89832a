"""How fast the UI's pages answer on a large store, and what open browsers cost the scheduler.

    python -m benchmarks.pages [pages] [browsers] [--folder DIR]

The store has 1,000 DAGs, 100,000 runs, a 1,000-task graph, a 100,000-wide map and a 200 MB log.
The graph and the map each have a finished run, and a live one that waits for a pool. `--folder`
keeps the store for the next time.
"""

import argparse
import shutil
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from benchmarks.pages_store import LAST, add_history, add_log
from tests.support.product import PASSWORD, Product
from tests.support.waiting import wait_for
from turbofan.protocol.commands import AwaitRun, PoolSettings, PutPools, TriggerRun
from turbofan.store.queries.dags import DAGS
from turbofan.store.queries.instances import INSTANCES

TARGET_MS = 300
REPEATS = 5
BROWSERS = 20
ENV = {"AIRFLOW__CORE__MAX_MAP_LENGTH": "100000", "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "600"}
LOAD = """
from airflow.sdk import DAG, task

with DAG("load", is_paused_upon_creation=False):
    task(lambda n: None, task_id="work").expand(n=list(range(500)))
"""

GRAPH, WIDE = f"/dags/graph/runs/{LAST}", f"/dags/wide/runs/{LAST}"
PAGES = (
    "/overview",
    "/overview?range=7d",
    "/dependencies",
    "/dags/small_0500/dependencies",
    "/dags/small_0500/durations",
    "/dags/graph/durations",
    "/dags/wide/durations",
    "/dags/graph/runs/live/timeline",
    "/dags/wide/runs/live/timeline",
    "/dags/small_0500/runs/past_29",
    "/dags/small_0500/runs/past_29/resume",
    "/dag_runs?state=failed&by=end_date&range=yesterday",
    "/dag_runs/change?do=retry&dag=small_000&state=failed",
    "/task_instances?range=24h",
    "/task_instances?state=failed&range=7d",
    "/task_instances?before=2000-01-01",
    "/task_instances/change?do=clear&dag=small_000&state=failed&downstream=on",
    "/dags",
    "/dags?show=failed",
    "/dags?show=running",
    "/dags?q=99&tags=team_19",
    "/dags/small_0500",
    "/dags/small_0500/runs",
    "/dags/small_0500/code",
    f"/dags/small_0500/runs/{LAST}",
    "/dags/graph",
    GRAPH,
    "/dags/graph/graph",
    "/dags/graph/runs/live",
    "/dags/graph/runs/live/tasks",
    "/dags/graph/tasks/task_500",
    f"{GRAPH}/timeline",
    f"{GRAPH}/clear",
    f"{GRAPH}/tasks/task_000",
    f"{GRAPH}/tasks/task_000?q=nowhere",
    f"{GRAPH}/tasks/task_000?level=error",
    f"{GRAPH}/tasks/task_000/log?before=100000000",
    "/dags/wide",
    "/dags/wide/tasks/item",
    WIDE,
    f"{WIDE}/timeline",
    f"{WIDE}/tasks",
    f"{WIDE}/tasks/item",
    f"{WIDE}/tasks/item?page=2000",
    f"{WIDE}/tasks/item?state=failed",
    f"{WIDE}/tasks/item/mapped/99999",
    "/dags/wide/runs/live",
    "/dags/wide/runs/live/tasks/item",
    "/dags/wide/runs/live/tasks/item?page=2000",
    "/dags/wide/runs/live/tasks/item/mapped/99999",
    "/dags/wide/runs/live/cancel",
    "/dags/wide/runs/live/clear",
    "/dags/wide/runs/live/mark?state=success",
    "/dags/wide/runs/live/mark?state=failed&task=item&downstream=on",
    f"{WIDE}/clear",
    f"{WIDE}/clear?task=item&downstream=on",
    f"{WIDE}/clear?task=item&map_index=99999&downstream=on",
    f"{WIDE}/mark?state=failed",
    f"{WIDE}/mark?state=failed&task=item",
    f"{WIDE}/delete",
    "/dag_runs",
    "/dag_runs?state=failed",
    "/dag_runs?dag=small_0007&page=2",
    "/dag_runs?q=nowhere",
    "/task_instances",
    "/task_instances?state=failed",
    "/task_instances?state=deferred",
    "/task_instances?q=nowhere",
    "/task_instances?dag=small_0007",
    "/task_instances?dag=small&state=failed",
    "/task_instances?pool=nowhere",
    "/pools",
    "/pool_usage",
    "/pool_usage?name=shut",
    "/assets",
    "/workers",
    "/variables",
    "/connections",
)
WATCHED = ("/dags", "/dags/load", "/dags/graph/runs/live", "/pool_usage", "/task_instances")


def build(product):
    def count(listing):
        with product.database.read() as connection:
            return listing.count(connection)

    shutil.copy(Path(__file__).with_name("pages_dags.py"), product.dags)
    product.write("load.py", LOAD)
    server = product.serve(env=ENV)
    wait_for(lambda: count(DAGS) == 1003, 900, "the DAGs to be parsed")
    add_history(product.database)
    add_log(product.database.settings.home)
    product.call(PutPools((PoolSettings("shut", 0),)))
    for dag_id in ("graph", "wide"):
        product.call(TriggerRun(dag_id, "live"))
    last = INSTANCES.where(dag_id="wide", run_id="live", task_id="item", map_index=99_999)
    wait_for(lambda: count(last.where(state="scheduled")), 900, "the map to expand")
    server.stop()


def sign_in(server):
    client = httpx.Client(base_url=server.url, timeout=600, trust_env=False)
    client.post("/login", data={"username": "admin", "password": PASSWORD})
    return client


def cpu_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def settle(server):
    """Wait until the server has parsed its files and recovered its runs."""
    main = psutil.Process(server.process.pid)
    while True:
        with suppress(psutil.NoSuchProcess):
            processes = [main, *main.children(recursive=True)]
            before = cpu_s(processes)
            time.sleep(3)
            if cpu_s(processes) - before < 0.1:
                return [main, *main.children()]


def time_pages(server):
    processes, client = settle(server), sign_in(server)

    def visit(path):
        cpu, started = cpu_s(processes), time.perf_counter()
        size = len(client.get(path).raise_for_status().content)
        return 1000 * (time.perf_counter() - started), 1000 * (cpu_s(processes) - cpu), size

    print("The server has just started. CPU is the server's, the scheduler included.")
    print(f"{'':66}{'first ms':>9}{'its CPU':>9}{'then ms':>9}{'its CPU':>9}{'kB':>7}")
    slow = 0
    for path in PAGES:
        first_ms, first_cpu, size = visit(path)
        later = [visit(path) for _ in range(REPEATS)]
        later_ms, later_cpu = (statistics.median(each[n] for each in later) for n in (0, 1))
        slow += max(first_ms, later_ms) >= TARGET_MS
        times = "".join(f"{ms:9.0f}" for ms in (first_ms, first_cpu, later_ms, later_cpu))
        print(f"{path:66}{times}{size / 1000:7.0f}", flush=True)
    print(f"{len(PAGES) - slow} of {len(PAGES)} pages always answered in under {TARGET_MS} ms.")


@contextmanager
def browsers(server, count):
    """Clients that do what a page's script does: listen, and fetch the page on each event."""
    leaving = threading.Event()
    listening = threading.Barrier(count + 1)
    refreshes = []
    client = sign_in(server)

    def watch(path):
        client.get(path).raise_for_status()
        with client.stream("GET", "/ui/events") as events:
            listening.wait()
            for line in events.iter_lines():
                if leaving.is_set():
                    return
                if line.startswith("data:"):
                    client.get(path, headers={"X-Requested-With": "fetch"}).raise_for_status()
                    refreshes.append(path)

    paths = [WATCHED[number % len(WATCHED)] for number in range(count)]
    threads = [threading.Thread(target=watch, args=[path], daemon=True) for path in paths]
    for thread in threads:
        thread.start()
    listening.wait(600)
    yield refreshes
    leaving.set()
    for thread in threads:
        thread.join()


def time_browsers(product, server):
    settle(server)
    seconds = {0: [], BROWSERS: []}
    for count in (0, BROWSERS) * 3:
        with browsers(server, count) as refreshes:
            started = time.perf_counter()
            state = product.call(AwaitRun("load", product.call(TriggerRun("load"))))
            seconds[count].append(time.perf_counter() - started)
            assert state == "success"
            print(f"{count:2} browsers: {seconds[count][-1]:.1f} s, {len(refreshes)} refreshes")
    ratio = statistics.median(seconds[BROWSERS]) / statistics.median(seconds[0])
    print(f"With {BROWSERS} browsers open, 500 tasks take {ratio:.2f} times as long as with none.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["pages", "browsers"])
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    if unknown := set(options.parts) - {"pages", "browsers"}:
        parser.error(f"there is no part {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        with Product(folder) as product:
            if not product.home.exists():
                build(product)
            server = product.serve(env=ENV)
            if "pages" in options.parts:
                time_pages(server)
            if "browsers" in options.parts:
                time_browsers(product, server)


if __name__ == "__main__":
    main()
