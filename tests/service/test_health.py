"""Probes, and what a server does when one of its processes hangs or is signalled."""

import signal
import sys
import time
from contextlib import suppress

import httpx
import psutil
import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.support.servers import Postgres
from tests.support.service import Service, is_alive
from tests.support.waiting import wait_for
from tests.support.worker import Bench, title_of
from turbofan.core.outcomes import Succeeded
from turbofan.procs.pulses import Pulse, Pulses
from turbofan.service.probes import Probes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes by their titles")

HELD = """
    with DAG("held", schedule=None, default_args={"retries": 1, "retry_delay": timedelta(0)}):
        @task
        def work(ti):
            with span(ti):
                hold("work")
        work()
"""


def probe(server, name):
    reply = httpx.get(f"{server.url}/health/{name}", trust_env=False, timeout=30)
    return reply.status_code, " ".join(reply.json()["problems"])


def child_of(server, module):
    return next(c for c in psutil.Process(server.process.pid).children() if module in title_of(c))


def test_each_probe_fails_for_its_own_causes(product, monkeypatch):
    pulses, now = Pulses.create(), time.monotonic
    client = TestClient(Starlette(routes=Probes(product.database, pulses).routes))

    def beat(pulse, ago_s=0):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: now() - ago_s)
            pulses.beat(pulse)
        return [client.get(f"/health/{name}").status_code for name in ("live", "ready")]

    assert beat(Pulse.SCHEDULER) == [200, 503]
    assert beat(Pulse.WORKER) == [200, 200]
    assert beat(Pulse.WORKER, 20) == [200, 503]
    assert beat(Pulse.WORKER) == [200, 200]
    assert beat(Pulse.SCHEDULER, 20) == [200, 503]
    assert beat(Pulse.SCHEDULER, 61) == [503, 503]
    assert beat(Pulse.SCHEDULER) == [200, 200]
    assert beat(Pulse.STOPPING) == [200, 503]


@pytest.mark.slow
def test_a_long_turn_fails_no_probe_and_a_hung_worker_is_reported_and_replaced(product):
    service = Service(product)
    service.release("work")
    server = product.serve(env={"TURBOFAN_HANG_TIMEOUT_S": "25"})
    service.deploy("held", HELD)
    # The scheduler's next turn waits for this writer, for longer than its lease.
    with product.database.write():
        until = time.monotonic() + 20
        while time.monotonic() < until:
            assert probe(server, "live") == probe(server, "ready") == (200, "")
            time.sleep(1)

    worker = child_of(server, "service.agent")
    worker.suspend()
    run = service.trigger("held")
    wait_for(lambda: probe(server, "ready") == (503, "The server's worker does not answer."))
    assert server.api.get("/api/v2/monitor/health").json()["triggerer"]["status"] == "unhealthy"
    assert "no worker takes tasks" in service.await_reason("no_worker", "held").reason.text
    assert "does not answer, and gets no tasks" in server.output.read_text()
    assert probe(server, "live") == (200, "")
    assert service.await_run("held", run) == "success"
    assert not is_alive(worker.pid) and probe(server, "ready") == (200, "")
    assert "The worker has not answered for 25 s" in server.output.read_text()


def test_hung_file_hosts_are_replaced(tmp_path, caplog):
    with Bench(tmp_path, {"TURBOFAN_HANG_TIMEOUT_S": "4"}) as bench:
        run = bench.dag('with DAG("d"): task(task_id="t")(lambda: 1)()')
        bench.do(run)
        wait_for(lambda: len(bench.processes()) == 3, what="a host, its spare and a spare host")
        for host in psutil.Process(bench.zygote_pid).children():
            host.suspend()
        for attempt in [bench.start(run) for _ in range(2)]:
            assert attempt.wait().outcome == Succeeded()
    assert "has not answered for 4 s" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("kill_mode", ["mixed", "control-group"])
def test_the_log_says_whether_tasks_had_their_grace(product, kill_mode):
    service = Service(product)
    server = product.serve(env={"TURBOFAN_SHUTDOWN_GRACE_S": "100"})
    service.deploy("held", HELD)
    service.trigger("held")
    wait_for(service.spans)
    main = psutil.Process(server.process.pid)
    for process in [main] if kill_mode == "mixed" else [main, *main.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGTERM)
    if kill_mode == "mixed":
        wait_for(lambda: probe(server, "ready") == (503, "The server is stopping."))
        service.release("work")
    assert server.process.wait(90) == 0
    assert service.spans()[0].ended == (kill_mode == "mixed")
    assert ("set KillMode=mixed" in server.output.read_text()) == (kill_mode != "mixed")


@pytest.mark.slow
def test_tasks_run_through_an_outage_of_the_database_until_the_lease_is_over(product):
    with Postgres() as postgres:
        product.env["TURBOFAN_DATABASE_URL"] = postgres.new_database()
        service = Service(product)
        server = product.serve(env={"TURBOFAN_WORKER_LEASE_S": "30"})
        service.deploy("held", HELD)
        run = service.trigger("held")
        (first,) = wait_for(service.spans)
        postgres.stop()
        wait_for(lambda: "Nothing is lost" in server.output.read_text())
        assert is_alive(first.pid)
        assert probe(server, "ready") == (503, "The store cannot be read.")
        wait_for(lambda: not is_alive(first.pid), what="the watchdog")
        wait_for(lambda: "Running tasks are killed" in server.output.read_text())
        assert probe(server, "live") == (200, "")

        postgres.start()
        service.release("work")
        assert service.await_run("held", run) == "success"
        assert [(span.try_number, span.ended) for span in service.spans()] == [
            (1, False),
            (2, True),
        ]
        server.stop()
