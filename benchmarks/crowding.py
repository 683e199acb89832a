"""How long another DAG's run takes beside a huge backfill, or beside thousands of sensors."""

import argparse
import shutil
import statistics
import tempfile
import time
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tabulate import tabulate

from benchmarks.measure import Bench, family, install_dags, pss_mb
from tests.support import replay
from tests.support.product import Product
from tests.support.servers import Postgres
from tests.support.waiting import wait_for

RUNS_A_SENSOR = 20
"""The backfill has this many times as many runs as a crowd has sensors."""
WINDOW_S = 5
POKES_A_RUN = 10
"""With reuse, at least this many sensors poke in the time that the neighbour's run takes alone."""
HEADERS = ("store", "beside", "alone, ms", "median", "worst", "trigger, ms", "health", "MiB")


class Neighbour:
    """Runs the DAG of four tasks again and again, on a server that also has the crowd."""

    def __init__(self, product, server):
        self.api, self._pid = server.api, server.process.pid
        self._bench = Bench(server.api, product.folder)
        self._bench.prepare("four")
        replay.wait_for_dags(self.api, ["crowd"])
        self.usual_s = statistics.median([self._run()[0] for _ in range(12)][3:])

    def beside(self, label, begin):
        """Start a crowd, and measure from that moment on."""
        begin()
        ends, samples, is_green = time.monotonic() + WINDOW_S, [], True
        while time.monotonic() < ends:
            samples.append(self._run())
            health = replay.call(self.api, "GET", "/monitor/health")
            parts = ("metadatabase", "scheduler", "triggerer")
            is_green &= all(health[part]["status"] == "healthy" for part in parts)
        assert self.count("success") or self.count("deferred") or self.count("up_for_reschedule")
        assert not self.count("failed"), "tasks of the crowd failed"
        ratios = [seconds / self.usual_s for seconds, _ in samples]
        return (
            label,
            round(self.usual_s * 1000),
            round(statistics.median(ratios), 1),
            round(max(ratios), 1),
            round(max(answer_s for _, answer_s in samples) * 1000),
            "green" if is_green else "RED",
            round(pss_mb(family(self._pid))),
        )

    def count(self, state):
        path = "/dags/crowd/dagRuns/~/taskInstances"
        return replay.call(self.api, "GET", path, state=state, limit=1)["total_entries"]

    def backfill(self, runs, **options):
        first = datetime(2021, 1, 1, tzinfo=UTC)
        last = first + timedelta(minutes=runs - 1)
        body = {"dag_id": "crowd", "from_date": first.isoformat(), "to_date": last.isoformat()}
        replay.unpause(self.api, "crowd")
        replay.call(self.api, "POST", "/backfills", body | options)

    def _run(self):
        """The seconds from the trigger to the end of the last task's code, and to the reply."""
        run, out, triggered = self._bench.start("four")
        answer_s = time.time() - triggered
        result = self._bench.finish(run, out, triggered)
        assert result["count"] == 3
        return result["ended"] - triggered, answer_s


@contextmanager
def serving(env, crowd, *arguments):
    with tempfile.TemporaryDirectory() as folder, Product(Path(folder)) as product:
        install_dags(product.dags)
        shutil.copy(Path(__file__).with_name("crowding_dags.py"), product.dags)
        call = f"{crowd}(*{arguments!r})"
        product.write("crowd.py", f"# An Airflow DAG\nfrom crowding_dags import {crowd}\n{call}\n")
        server = product.serve(env=env | {"AIRFLOW__CORE__MAX_MAP_LENGTH": "100000"})
        yield Neighbour(product, server)


def backfill(env, size):
    runs = RUNS_A_SENSOR * size
    with serving(env, "backfill") as neighbour:
        yield neighbour.beside(f"a backfill of {runs:,} runs", lambda: neighbour.backfill(runs))


def poke(env, size):
    with serving(env, "poke", size) as neighbour:
        label = f"a map of {size:,} poke sensors starts"
        yield neighbour.beside(label, lambda: replay.trigger(neighbour.api, "crowd"))


def reschedule(env, size):
    with serving(env, "reschedule", size, False) as neighbour:
        yield neighbour.beside(
            f"{size:,} reschedule sensors of one run start",
            lambda: replay.trigger(neighbour.api, "crowd", conf={"wake_at": time.time() + 3600}),
        )


def reuse(env, size):
    """Without reuse, it would take minutes until all the sensors are asleep."""
    with serving(env, "reschedule", size, True) as neighbour:
        wake_at = time.time() + WINDOW_S + size / POKES_A_RUN * neighbour.usual_s
        yield neighbour.beside(
            "the same, with process reuse",
            lambda: replay.trigger(neighbour.api, "crowd", conf={"wake_at": wake_at}),
        )
        time.sleep(max(wake_at - 1 - time.time(), 0))
        assert neighbour.count("up_for_reschedule") == size, "not all sensors were asleep in time"
        yield neighbour.beside("they wake", lambda: time.sleep(max(wake_at - time.time(), 0)))


def deferrable(env, size):
    with tempfile.TemporaryDirectory() as folder:
        signal = Path(folder) / "wake"
        with serving(env, "deferrable", str(signal)) as neighbour:
            yield neighbour.beside(
                f"{size:,} runs of a deferrable sensor start",
                lambda: neighbour.backfill(size, max_active_runs=size),
            )
            wait_for(lambda: time.sleep(1) or neighbour.count("deferred") >= size, 600)
            yield neighbour.beside("they wake", signal.touch)


def main():
    parts = {part.__name__: part for part in (backfill, poke, reschedule, reuse, deferrable)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crowding", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--size", type=int, default=5000, help="how many sensors")
    parser.add_argument("--store", choices=("SQLite", "PostgreSQL"), default="SQLite")
    options = parser.parse_args()
    rows = []
    with Postgres(durable=True) if options.store == "PostgreSQL" else nullcontext() as postgres:
        for name in options.parts or parts:
            env = {"TURBOFAN_DATABASE_URL": postgres.new_database()} if postgres else {}
            for row in parts[name](env, options.size):
                rows.append((options.store, *row))
                print(*rows[-1], sep="  ", flush=True)
    print(f"\n{tabulate(rows, HEADERS, 'github')}")


if __name__ == "__main__":
    main()
