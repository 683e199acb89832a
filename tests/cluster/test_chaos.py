"""Two servers and two workers under one fault at a time, judged by the tasks' own records."""

import random
import socket
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import replay
from tests.support.churn import Churn
from tests.support.cluster import SHORT_LEASE, Cluster
from tests.support.commands import Commands
from tests.support.servers import PgBouncer, Postgres, RabbitMQ, Redis
from tests.support.waiting import wait_for
from turbofan.protocol.commands import GetWorkers

SLOTS, ACTIVE_RUNS, WIDTH = 3, 2, 2


class Chaos:
    def __init__(self, cluster, postgres, broker):
        self.cluster, self.postgres, self.broker = cluster, postgres, broker
        self.churn = Churn(
            cluster.admin, slots=SLOTS, active_runs=ACTIVE_RUNS, width=WIDTH, task_s=0.5
        )
        self.servers = [cluster.serve(0), cluster.serve(1)]
        Commands(cluster.admin)("pools", "set", "scarce", SLOTS, "")
        self.steady = cluster.work("--queues", "default,anchor", "--concurrency", "2")
        self.victim = cluster.work(env=SHORT_LEASE)
        replay.wait_for_dags(self.api, ["churn", "anchor"])
        self.runs = {}

    @property
    def api(self):
        return self.servers[0].api

    def strike(self, fault):
        """Apply a fault while the pool is full and more work waits, then let the work go on."""
        # Only the new runs are held. Older ones may have too few tasks left to fill the pool.
        held = [f"run{len(self.runs) + number}" for number in range(ACTIVE_RUNS + 1)]
        holds = [self.churn.hold(run_id) for run_id in held]
        self.runs |= {id: replay.trigger(self.api, "churn", dag_run_id=id) for id in held}
        wait_for(lambda: self.churn.ticking(run_ids=held) >= SLOTS, 200, "the pool to fill")
        fault(self)
        for hold in holds:
            hold.unlink()
        wait_for(lambda: self.api.get("/api/v2/pools").is_success, what="the scheduler to answer")

    def leader(self):
        pids = [server.process.pid for server in self.servers]
        return pids.index(wait_for(lambda: (pid := self.cluster.leader_pid()) in pids and pid))

    def await_takeover(self, number):
        began = time.monotonic()
        wait_for(lambda: self.leader() == number, what="the other server to take over")
        print(f"Taken over after {time.monotonic() - began:.1f} s")
        wait_for(lambda: self.is_connected(self.steady), what="a worker to come back")
        print(f"Its workers were back after {time.monotonic() - began:.1f} s")

    def is_connected(self, process):
        return any(w.pid == process.pid and w.connected for w in self.cluster.call(GetWorkers()))

    def await_loss(self, process):
        def is_lost():
            time.sleep(0.3)
            return process.pid not in [worker.pid for worker in self.cluster.call(GetWorkers())]

        wait_for(is_lost, what="the worker to be given up")
        wait_for(lambda: self.churn.ticking())

    def judge(self):
        tries = {}
        for run_id, run in self.runs.items():
            outcome = replay.outcome(self.api, run, timeout=600)
            assert outcome["state"] == "success"
            tries |= {(run_id, task["map_index"]): task["try_number"] for task in outcome["tasks"]}
        assert len(tries) == len(self.runs) * WIDTH
        self.churn.judge(tries)


def kill_server(chaos, number):
    chaos.servers[number].process.kill()
    chaos.servers[number].process.wait()
    chaos.await_takeover(1 - number)
    wait_for(lambda: is_free(chaos.cluster.ports[number]), what="the dead server's port")
    chaos.servers[number] = chaos.cluster.serve(number)


def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def kill_leader(chaos):
    kill_server(chaos, chaos.leader())


def kill_standby(chaos):
    kill_server(chaos, 1 - chaos.leader())


def freeze_leader(chaos, whole=True):
    number = chaos.leader()
    chaos.cluster.freeze(chaos.servers[number].process, whole=whole)
    chaos.await_takeover(1 - number)
    chaos.cluster.thaw()
    wait_for(lambda: "has taken over" in chaos.servers[number].output.read_text())


def freeze_leaders_scheduler(chaos):
    freeze_leader(chaos, whole=False)


def freeze_standby(chaos):
    chaos.cluster.freeze(chaos.servers[1 - chaos.leader()].process, whole=True)
    time.sleep(15)  # The fault's length: longer than a worker waits for a silent server.
    chaos.cluster.thaw()


def kill_worker(chaos):
    chaos.victim.kill()
    chaos.victim.wait()
    chaos.await_loss(chaos.victim)
    chaos.victim = chaos.cluster.work(env=SHORT_LEASE)


def freeze_worker(chaos):
    """Its tasks go on running, so only its watchdog keeps them from overlapping their retries."""
    chaos.cluster.freeze(chaos.victim, whole=False)
    chaos.await_loss(chaos.victim)
    spare = chaos.cluster.work(env=SHORT_LEASE)
    wait_for(lambda: chaos.churn.ticking() >= SLOTS, 90, "the lost tasks to be tried again")
    chaos.cluster.thaw()
    wait_for(lambda: chaos.is_connected(chaos.victim), what="the worker to join again")
    chaos.victim.terminate()
    chaos.victim = spare


def restart_broker(chaos):
    chaos.broker.restart()


def restart_database(chaos):
    chaos.postgres.restart()


@contextmanager
def started(folder, broker, pooled=False):
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(durable=True))
        stack.enter_context(broker)
        pooler = stack.enter_context(PgBouncer(postgres)) if pooled else postgres
        cluster = stack.enter_context(Cluster(folder, pooler.new_database(), broker.url))
        yield Chaos(cluster, postgres, broker)


def endure(folder, broker, faults, pooled=False):
    with started(folder, broker, pooled) as chaos:
        anchor = replay.trigger(chaos.api, "anchor", dag_run_id="long")
        wait_for(lambda: chaos.churn.ticking("anchor"))
        for fault in faults:
            print(fault.__name__)
            chaos.strike(fault)
        chaos.churn.release_anchor("long")
        (task,) = replay.outcome(chaos.api, anchor)["tasks"]
        assert (task["state"], task["try_number"]) == ("success", 1)
        assert len(chaos.churn.spans("anchor")) == 1
        chaos.judge()


FAULTS = [freeze_leader, restart_database, kill_leader, restart_broker, kill_worker, freeze_worker]
EVERY_FAULT = [*FAULTS, kill_standby, freeze_standby, freeze_leaders_scheduler]


@pytest.mark.timeout(600)
def test_no_run_is_lost_and_no_limit_exceeded(tmp_path):
    endure(tmp_path, Redis(), FAULTS)


@pytest.mark.slow
def test_the_same_through_pgbouncer(tmp_path):
    endure(tmp_path, Redis(), FAULTS, pooled=True)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("broker", [Redis, RabbitMQ])
def test_the_same_under_every_fault_in_any_order(tmp_path, broker):
    faults = EVERY_FAULT * 2
    random.Random(broker.__name__).shuffle(faults)
    endure(tmp_path, broker(), faults)


@pytest.mark.slow
def test_a_machine_that_wakes_after_its_lease_can_write_nothing(tmp_path):
    with started(tmp_path, Redis()) as chaos:
        chaos.steady.terminate()
        chaos.steady.wait()
        paused = chaos.cluster.work("--queues", "anchor", env=SHORT_LEASE)
        run = replay.trigger(chaos.api, "anchor", dag_run_id="paused")
        wait_for(lambda: chaos.churn.ticking("anchor"))
        chaos.cluster.freeze(paused, whole=True)
        chaos.churn.release_anchor("paused")
        chaos.cluster.work("--queues", "anchor")
        before = replay.outcome(chaos.api, run)
        assert before["tasks"][0]["return_value"] == 2

        chaos.cluster.thaw()
        wait_for(lambda: chaos.is_connected(paused))
        paused.terminate()
        paused.wait(60)
        assert replay.outcome(chaos.api, run) == before
