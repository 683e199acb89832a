"""A cluster behind PgBouncer, kept busy, under faults that do not wait for each other.

The faults are shuffled by a seed and come about once a second. One that finds nothing to hit is not
counted, and is tried again before the later ones. What a fault has ended is started again, as a
service manager would. After each round the faults stop, every run must succeed, and the tasks'
records are judged. Without these pauses, a later fault could free what an earlier one had wedged.
"""

import itertools
import random
import sched
import shutil
import signal
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import httpx
import psutil

from tests.support import replay
from tests.support.churn import Churn
from tests.support.cluster import SHORT_LEASE, Cluster
from tests.support.commands import Commands
from tests.support.product import Server
from tests.support.servers import PgBouncer, Postgres, Redis
from turbofan.errors import Unavailable
from turbofan.settings import Settings
from turbofan.store.cluster import lease, workers
from turbofan.store.database import Database
from turbofan.store.queries.instances import INSTANCES
from turbofan.store.queries.runs import RUNS

ROUND = 200
MEAN_GAP_S = 1.0
LOOK_AHEAD = 8
"""When this many faults have found nothing to hit, the later ones wait too."""
PATIENCE_S = 400
QUEUED_RUNS = 2


class Unit:
    """A server, a worker or a service, which is started again when it has ended."""

    def __init__(self, name, launch, log, process=None):
        self.name, self.log, self._launch = name, log, launch
        self.process = process or launch()
        self._is_struck = False

    def strike(self, number):
        self._is_struck = True
        self.process.send_signal(number)

    def is_running(self):
        return not self._is_struck and self.process.poll() is None

    def main(self):
        return psutil.Process(self.process.pid)

    def keep_running(self):
        if self.process.poll() is None:
            return
        assert self._is_struck or self.may_end(), f"{self.name} ended by itself: see {self.log}"
        if self.may_start():
            self.process, self._is_struck = self._launch(), False

    def may_end(self):
        return False

    def may_start(self):
        return True


class ServerUnit(Unit):
    def __init__(self, name, launch, log, port):
        super().__init__(name, launch, log)
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def may_end(self):
        """A server does not start without its database."""
        return "serves http" not in self.log.read_text().rpartition("Started by the test")[2]

    def may_start(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0


class Storm:
    def __init__(self, folder, seed):
        self.folder, self.chance = folder, random.Random(seed)
        self.hits = Counter()
        self.frozen = set()
        self.given_up = 0
        """How many frozen workers have outlasted their lease."""
        self._seed = seed
        self._history = folder / "faults.log"
        self._timers = sched.scheduler()
        self._run_ids = []
        self._stack = ExitStack()

    def __enter__(self):
        with self._stack:
            self._start_services()
            self._start_cluster()
            self._stack.callback(self.thaw, self.frozen)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, _kind, error, _traceback):
        if error:
            for unit in self.services.values():
                shutil.copy(unit.log, self.folder / f"{unit.name}.log")
            last = "".join(self._history.read_text().splitlines(keepends=True)[-25:])
            error.add_note(f"Seed {self._seed}. Logs: {self.folder}. The last faults:\n{last}")
        self._stack.close()

    def _start_services(self):
        enter = self._stack.enter_context
        self.postgres, self.broker = enter(Postgres(durable=True)), enter(Redis())
        self.pooler = enter(PgBouncer(self.postgres))
        self.services = {
            each: Unit(type(each).__name__, each.begin, each.output, each.process)
            for each in (self.postgres, self.broker, self.pooler)
        }
        url = self.pooler.new_database()
        self._cluster = enter(Cluster(self.folder, url, self.broker.url))
        direct = {"TURBOFAN_DATABASE_URL": self.postgres.url(url.rpartition("/")[2])}
        self._database = Database(Settings.load(self._cluster.admin.env | direct))
        self._stack.callback(self._database.close)
        self._history.touch()

    def _start_cluster(self):
        cluster = self._cluster
        self.churn = Churn(cluster.admin, slots=6, active_runs=4, width=2, task_s=2.5)
        serve = ["serve", "--dags", cluster.admin.dags, "--port"]
        self.servers = [
            ServerUnit(*_command(cluster.server_machine(), *serve, port), port)
            for port in cluster.ports
        ]
        work = ["worker", "--server", cluster.urls, "--concurrency", "4"]
        self.workers = [
            Unit(*_command(cluster.worker_machine(), *work, env=SHORT_LEASE)) for _ in range(2)
        ]
        # No fault kills this one or its processes, so its task must outlive them all.
        self.steady = Unit(*_command(cluster.worker_machine(), *work, "--queues", "anchor"))
        first = Server(self.servers[0].process, self.servers[0].url, self.servers[0].log)
        self._wait_for(first.is_up, "a server to start")
        self._api = self._stack.enter_context(closing(first.api))
        replay.wait_for_dags(self._api, ["churn", "anchor"])
        Commands(cluster.admin)("pools", "set", "scarce", self.churn.slots, "")
        replay.unpause(self._api, "churn")
        self._anchor = replay.trigger(self._api, "anchor", dag_run_id="long")
        self._wait_for(lambda: self.churn.ticking("anchor"), "the long task to start")

    def endure(self, faults):
        waiting, began = list(faults), time.monotonic()
        self.chance.shuffle(waiting)
        while waiting:
            with self._feeding():
                self._wait_for(lambda: self.processes("task"), "work to begin")
                for _ in range(min(ROUND, len(waiting))):
                    self._pass(self.chance.expovariate(1 / MEAN_GAP_S))
                    self._wait_for(partial(self._strike, waiting), "anything to hit")
                self._wait_for(self._timers.empty, "the last faults to end")
            self._note("The faults have stopped")
            self._judge()
            print(self._summary(time.monotonic() - began), flush=True)
        self.churn.release_anchor("long")
        (task,) = replay.outcome(self._api, self._anchor)["tasks"]
        assert (task["state"], task["try_number"]) == ("success", 1)
        assert len(self.churn.spans("anchor")) == 1

    def later(self, delay_s, action):
        self._timers.enter(delay_s, 0, action)

    def freeze(self, processes, length_s=None):
        processes = set(processes)
        if processes & self.frozen or not signal_all(processes, signal.SIGSTOP):
            return False
        self.frozen |= processes
        if length_s:
            self.later(length_s, partial(self.thaw, processes))
        return True

    def thaw(self, processes):
        signal_all(processes, signal.SIGCONT)
        self.frozen -= processes

    def awake(self, units):
        return [unit for unit in units if unit.is_running() and unit.main() not in self.frozen]

    def lease(self):
        with self._database.read() as connection:
            return lease.read(connection)

    def known_workers(self):
        with self._database.read() as connection:
            return [info.process.pid for info, _ in workers.read_all(connection)]

    def processes(self, role, below=None):
        """By title, among the processes of the workers that run `churn`."""
        roots = below or [unit.main() for unit in self.workers if unit.is_running()]
        return [each for root in roots for each in family(root) if is_a(each, f"turbofan {role}")]

    def _strike(self, waiting):
        for fault in waiting[:LOOK_AHEAD]:
            with suppress(Unavailable):
                if target := fault(self):
                    waiting.remove(fault)
                    self.hits[fault.__name__] += 1
                    self._note(f"{self.hits.total()} {fault.__name__}: {target}")
                    return True
        return False

    def _note(self, text):
        with self._history.open("a") as file:
            print(time.strftime("%X"), text, file=file)

    def _pass(self, length_s):
        end = time.monotonic() + length_s
        while True:
            self._timers.run(blocking=False)
            for unit in (*self.services.values(), *self.servers, *self.workers, self.steady):
                unit.keep_running()
            if (left_s := end - time.monotonic()) <= 0:
                return
            time.sleep(min(left_s, 0.1))

    def _wait_for(self, condition, what):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, f"Waited {PATIENCE_S} s for {what}"
            self._pass(0.5)

    @contextmanager
    def _feeding(self):
        stop = threading.Event()
        thread = threading.Thread(target=self._feed, args=[stop], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
        self._wait_for(lambda: not thread.is_alive(), "the last run to be accepted")

    def _feed(self, stop):
        """Keeps runs queued through the REST API. An unanswered request is sent until answered."""
        is_in_doubt = False
        for server in itertools.cycle(self.servers):
            if stop.is_set() and not is_in_doubt:
                return
            url, run_id = f"{server.url}/api/v2/dags/churn/dagRuns", f"run{len(self._run_ids)}"
            with suppress(httpx.HTTPError):
                if not is_in_doubt:
                    reply = self._api.get(url, params={"state": "queued", "limit": 1}, timeout=2)
                    is_in_doubt = reply.raise_for_status().json()["total_entries"] < QUEUED_RUNS
                if is_in_doubt:
                    body = {"dag_run_id": run_id, "logical_date": None}
                    if self._api.post(url, json=body, timeout=2).status_code in (200, 409):
                        self._run_ids.append(run_id)
                        is_in_doubt = False
                        continue
            time.sleep(0.5)

    def _judge(self):
        def have_ended():
            with suppress(Unavailable):
                return not self._fetch(RUNS.where(dag_id="churn", state=["queued", "running"]))

        def is_ready(server):
            with suppress(httpx.TransportError):
                return self._api.get(f"{server.url}/health/ready").is_success

        self._wait_for(have_ended, "the runs to end")
        self._wait_for(lambda: all(map(is_ready, self.servers)), "both servers to be ready")
        states = {run.run_id: run.state for run in self._fetch(RUNS.where(dag_id="churn"))}
        assert states == dict.fromkeys(self._run_ids, "success")
        tasks = self._fetch(INSTANCES.where(dag_id="churn", state="success"))
        assert len(tasks) == len(self._run_ids) * self.churn.width
        self.churn.judge({(task.run_id, task.map_index): task.try_number for task in tasks})

    def _fetch(self, listing):
        with self._database.read() as connection:
            return listing.fetch(connection)

    def _summary(self, elapsed_s):
        spans = self.churn.spans()
        busy = sum(span.last - span.first for span in spans) / elapsed_s / self.churn.slots
        return (
            f"{self.hits.total()} faults in {elapsed_s / 60:.0f} min: {len(self._run_ids)} runs, "
            f"{len(spans)} tries, {self.lease().term} terms, {self.given_up} workers given up, "
            f"{busy:.0%} of the slots' time used"
        )


def _command(machine, *args, env=None):
    """The name, launcher and log of a unit that is a `turbofan` command."""
    log = machine.folder.with_suffix(".log")

    def launch():
        with log.open("a") as file:
            print(time.strftime("%F %X"), "Started by the test", file=file, flush=True)
            return machine.start(*args, env=env, stdout=file, stderr=file)

    return machine.folder.name, launch, log


def family(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def is_a(process, words):
    with suppress(psutil.Error):
        return words in " ".join(process.cmdline())
    return False


def signal_all(processes, number):
    """Returns how many were still there."""
    count = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            is_alive = process.status() != psutil.STATUS_ZOMBIE
            process.send_signal(number)
            count += is_alive
    return count
