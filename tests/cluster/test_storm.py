"""The long chaos test, `make test-chaos`: which faults there are, and how often each comes.

A fault returns what it has hit, or nothing if it found no target.
"""

import math
import os
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psycopg
import pytest
import redis

from tests.cluster.storm import Storm, family, is_a, signal_all
from turbofan.errors import Unavailable

BRIEF_S = (0.1, 1.5)
PAST_SCHEDULERS_LEASE_S = (12, 16)
HOLD_S = 25
RETRY_WAIT_S = 4
LONGEST_FREEZE_S = 90


def pick(storm, targets):
    return storm.chance.choice(targets) if targets else None


def hold_tasks(storm, below):
    """They should now be killed. If they are not, they last long enough to meet their next try."""
    tasks = storm.processes("task", [below])
    for task in tasks:
        storm.later(HOLD_S, partial(storm.churn.hold(task.pid).unlink, missing_ok=True))
    return tasks


def kill_one(storm, processes):
    if process := pick(storm, processes):
        if not is_a(process, "turbofan task"):
            hold_tasks(storm, process)
        return signal_all([process], signal.SIGKILL) and f"process {process.pid}"
    return None


def kill_unit(storm, units):
    if unit := pick(storm, storm.awake(units)):
        hold_tasks(storm, unit.main())
        unit.strike(signal.SIGKILL)
    return unit and unit.name


def freeze_unit(storm, units, lengths_s, *, whole=False):
    if unit := pick(storm, storm.awake(units)):
        length_s = storm.chance.uniform(*lengths_s)
        processes = family(unit.main()) if whole else [unit.main()]
        return storm.freeze(processes, length_s) and f"{unit.name} for {length_s:.1f} s"
    return None


def end_service(storm, service, number):
    unit = storm.services[service]
    if storm.awake([unit]) and service.answers():
        unit.strike(number)
        return unit.name
    return None


def children(units, words):
    return [
        child
        for unit in units
        if unit.is_running()
        for child in unit.main().children()
        if is_a(child, words)
    ]


def servers(storm, *, leading):
    holder = storm.lease().holder
    leaders = [unit for unit in storm.servers if holder and unit.process.pid == holder.process.pid]
    return leaders if leading else [unit for unit in storm.servers if leaders not in ([], [unit])]


def kill_task(storm):
    return kill_one(storm, storm.processes("task"))


def kill_spare(storm):
    return kill_one(storm, storm.processes("spare"))


def kill_host(storm):
    return kill_one(storm, storm.processes("host"))


def kill_zygote(storm):
    return kill_one(storm, children(storm.workers, "zygote"))


def kill_web_server(storm):
    return kill_one(storm, children(storm.servers, "turbofan.service.web"))


def kill_servers_worker(storm):
    return kill_one(storm, children(storm.servers, "turbofan.service.agent"))


def kill_worker(storm):
    return kill_unit(storm, storm.workers)


def kill_leader(storm):
    return kill_unit(storm, servers(storm, leading=True))


def kill_standby(storm):
    return kill_unit(storm, servers(storm, leading=False))


def freeze_leader(storm):
    return freeze_unit(storm, servers(storm, leading=True), PAST_SCHEDULERS_LEASE_S, whole=True)


def freeze_leaders_scheduler(storm):
    return freeze_unit(storm, servers(storm, leading=True), PAST_SCHEDULERS_LEASE_S)


def freeze_standby(storm):
    return freeze_unit(storm, servers(storm, leading=False), PAST_SCHEDULERS_LEASE_S, whole=True)


def freeze_worker(storm):
    """Its tasks go on running, so only its watchdog keeps them from overlapping their retries.

    It stays frozen until it has been given up. That can take several leases, since a scheduler
    that recovers from another fault starts counting anew.
    """
    busy = [unit for unit in storm.awake(storm.workers) if storm.processes("task", [unit.main()])]
    if len(storm.awake(storm.workers)) < 2 or not (unit := pick(storm, busy)):
        return None  # Another worker must be there for the retries.
    main, deadline = unit.main(), time.monotonic() + LONGEST_FREEZE_S
    holds = [storm.churn.hold(task.pid) for task in storm.processes("task", [main])]

    def end():
        storm.thaw({main})
        for hold in holds:
            hold.unlink(missing_ok=True)

    def watch():
        with suppress(Unavailable):
            if main.pid not in storm.known_workers():
                storm.given_up += 1
                return storm.later(RETRY_WAIT_S, end)
        return storm.later(1, watch if time.monotonic() < deadline else end)

    storm.freeze([main])
    watch()
    return unit.name


def pause_task_or_host(storm):
    process = pick(storm, storm.processes("task") + storm.processes("host"))
    length_s = storm.chance.uniform(*BRIEF_S)
    return process and storm.freeze([process], length_s) and f"process {process.pid}"


def pause_worker(storm):
    return freeze_unit(storm, [*storm.workers, storm.steady], BRIEF_S)


def pause_server(storm):
    return freeze_unit(storm, storm.servers, BRIEF_S, whole=storm.chance.random() < 0.5)


def pause_broker(storm):
    return freeze_unit(storm, [storm.services[storm.broker]], BRIEF_S)


def pause_pgbouncer(storm):
    return freeze_unit(storm, [storm.services[storm.pooler]], BRIEF_S)


def restart_broker(storm):
    return end_service(storm, storm.broker, signal.SIGKILL)


def restart_pgbouncer(storm):
    return end_service(storm, storm.pooler, signal.SIGKILL)


def restart_database(storm):
    return end_service(storm, storm.postgres, signal.SIGINT)


def crash_database(storm):
    """An "immediate" shutdown, after which PostgreSQL recovers from its log."""
    return end_service(storm, storm.postgres, signal.SIGQUIT)


def end_database_backends(storm):
    query = """SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
               WHERE application_name = 'turbofan'"""
    with suppress(psycopg.OperationalError), psycopg.connect(storm.postgres.url()) as connection:
        (count,) = connection.execute(query).fetchone()
        return count > 1 and f"{count} backends"  # One may be the test's own.
    return None


def drop_brokers_clients(storm):
    if storm.awake([storm.services[storm.broker]]):
        with suppress(redis.ConnectionError), redis.Redis.from_url(storm.broker.url) as client:
            count = sum(client.client_kill_filter(_type=kind) for kind in ("normal", "pubsub"))
            return count and f"{count} clients"
    return None


# Of 2,000. Those that start an interpreter or outlast a lease cost most, and are the rarest.
MIX = {
    kill_task: 450,
    kill_spare: 100,
    kill_host: 150,
    kill_zygote: 40,
    kill_web_server: 40,
    kill_servers_worker: 25,
    kill_worker: 30,
    kill_leader: 25,
    kill_standby: 25,
    freeze_leader: 25,
    freeze_leaders_scheduler: 25,
    freeze_standby: 25,
    freeze_worker: 25,
    pause_task_or_host: 100,
    pause_worker: 100,
    pause_server: 150,
    pause_broker: 60,
    pause_pgbouncer: 60,
    restart_broker: 40,
    restart_pgbouncer: 100,
    restart_database: 30,
    crash_database: 25,
    end_database_backends: 230,
    drop_brokers_clients: 120,
}


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.skipif("CHAOS_FAULTS" not in os.environ, reason="is long: make test-chaos")
def test_overlapping_faults_lose_no_run_and_exceed_no_limit():
    count, seed = int(os.environ["CHAOS_FAULTS"]), int(os.environ.get("CHAOS_SEED", 1))
    total = sum(MIX.values())
    faults = [fault for fault in MIX for _ in range(math.ceil(MIX[fault] * count / total))]
    # Not pytest's folder, which later runs of any test delete.
    folder = Path(tempfile.mkdtemp(prefix="turbofan-chaos-"))
    print(f"{len(faults)} faults with seed {seed}. Logs: {folder}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that nothing is left frozen
    with Storm(folder, seed) as storm:
        storm.endure(faults)
    for name, hits in storm.hits.most_common():
        print(f"{hits:5} {name}")
    shutil.rmtree(folder)
