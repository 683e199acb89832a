"""Kills the server, the worker's processes and tasks at random, under load."""

import itertools
import random
import sys
from collections import defaultdict
from contextlib import suppress

import psutil
import pytest

from tests.support.service import Service, Span, peak
from tests.support.waiting import wait_for
from turbofan.protocol.commands import GetPools, PoolSettings, PutPools

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's process tree")

LOAD = """
    from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor

    with DAG("load", schedule=None, max_active_runs=3,
             default_args={"retries": 500, "retry_delay": timedelta(0)}):
        def busy(ti):
            with span(ti):
                for _ in range(3):
                    time.sleep(0.02)
                    note(ti, "alive")

        @task
        def numbers(ti):
            busy(ti)
            return [1, 2, 3, 4]

        @task(pool="db")
        def narrow(n, ti):
            busy(ti)
            return n * n

        @task(pool="db", pool_slots=3)
        def wide(ti):
            busy(ti)

        @task(max_active_tis_per_dag=1)
        def total(squares, ti):
            busy(ti)
            assert sum(squares) == 30

        pause = TimeDeltaSensor(task_id="pause", delta=timedelta(seconds=1), deferrable=True)
        [wide(), pause] >> total(narrow.expand(n=numbers()))
"""


def chaos(product, kills, seed):
    rng, service = random.Random(seed), Service(product)
    service.call(PutPools((PoolSettings("db", 3),)))
    server = product.serve()
    service.deploy("load", LOAD)
    triggered, succeeded = [], {}
    for _ in range(kills):
        while len(service.runs("load", state=["queued", "running"])) < 5:
            triggered.append(service.trigger("load"))
        goal = len(service.spans()) + rng.randint(1, 6)
        wait_for(lambda goal=goal: len(service.spans()) >= goal, 120, "progress")
        for task in service.tasks("load", state="success"):
            succeeded.setdefault(task.ref, task.try_number)

        main = psutil.Process(server.process.pid)
        family = main.children(recursive=True)
        tasks = [p for p in family if p.pid in {span.pid for span in service.spans()[-5:]}]
        # Just after a kill, the server may not have replaced its children yet.
        any_two = rng.sample(family, min(2, len(family)))
        victims = rng.choice(
            [[main], [main, *family], main.children(), tasks, any_two, family[2:3]]
        )
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        if main in victims:
            server.process.wait()
            server = product.serve()

    for run in triggered:
        assert service.await_run("load", run, timeout=180) == "success"
    assert service.call(GetPools("db"))[0].occupied_slots == 0
    final = {task.ref: task.try_number for task in service.tasks("load")}
    assert succeeded.items() <= final.items(), "a finished task ran again"
    check_spans(service.spans())


def check_spans(spans):
    by_task, by_run = defaultdict(list), defaultdict(list)
    for span in spans:
        by_task[span.run_id, span.task_id, span.map_index].append(span)
        by_run[span.run_id].append(span)
    for tries in by_task.values():
        for earlier, later in itertools.pairwise(tries):
            assert earlier.last_seen < later.start and earlier.try_number < later.try_number
    slots = {"narrow": 1, "wide": 3}
    assert peak(spans, lambda span: slots.get(span.task_id, 0)) == 3
    assert peak([span for span in spans if span.task_id == "total"]) == 1
    runs = [
        Span("load", run_id, "", -1, 0, 0, its[0].start, max(span.last_seen for span in its))
        for run_id, its in by_run.items()
    ]
    assert peak(runs) <= 3


def test_a_few_kills_lose_no_run_overlap_no_tries_and_exceed_no_limit(product):
    chaos(product, kills=6, seed=2)


@pytest.mark.slow
def test_nor_do_two_hundred(product):
    chaos(product, kills=200, seed=1)
