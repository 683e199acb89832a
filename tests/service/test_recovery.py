"""What survives when the server, or the command that schedules, is stopped or killed."""

import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from tests.support.servers import Postgres
from tests.support.service import Service, is_alive, peak
from tests.support.waiting import wait_for
from turbofan.protocol.commands import GetPools, PoolSettings, PutPools

MIDWAY = """
    import subprocess
    from airflow.providers.standard.sensors.filesystem import FileSensor
    from journal import FOLDER

    with DAG("midway", schedule=None, default_args={"retry_delay": timedelta(0)}):
        @task
        def done(ti):
            note(ti, "end")

        @task(retries=1, pool="db")
        def lost(ti):
            if ti.try_number == 1:
                child = subprocess.Popen(["sleep", "600"], start_new_session=True)
                (FOLDER / "child").write_text(str(child.pid))
                note(ti, "start")
                hold("never")
            note(ti, "start")
            assert not os.path.exists(f"/proc/{(FOLDER / 'child').read_text()}/cwd")
            hold("midway")

        @task(retries=1, retry_delay=timedelta(seconds=5))
        def retried(ti):
            note(ti, "end")
            assert ti.try_number == 2

        deferred = FileSensor(task_id="deferred", filepath=str(FOLDER / "release-midway"),
                              deferrable=True, poke_interval=0.2, pool="db")
        done() >> [lost(), retried(), deferred]

    with DAG("steady", schedule=timedelta(seconds=1), catchup=True, max_active_runs=1,
             start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 1, 0, 0, 29)):
        @task(retries=9, retry_delay=timedelta(0))
        def work(logical_date=None):
            if logical_date and logical_date.second == 15:
                hold("midway")
        work()
"""


def test_after_kill_9_every_run_goes_on_and_nothing_that_finished_runs_again(product):
    service = Service(product)
    product.env["AIRFLOW_CONN_FS_DEFAULT"] = "fs://"
    service.call(PutPools((PoolSettings("db", 2, include_deferred=True),)))
    service.write("midway", MIDWAY)
    server = product.serve()
    service.deploy("midway")
    service.deploy("steady")
    wait_for(lambda: len(service.runs("steady")) == 16)
    run = service.trigger("midway")
    service.await_task("midway", "deferred", "deferred")
    wait_for(lambda: {"lost", "retried"} <= {span.task_id for span in service.spans()})
    wait_for(lambda: service.tasks("midway", task_id="retried", state=["up_for_retry", "success"]))
    reply = server.api.post("/api/v2/dags/steady/dagRuns", json={"logical_date": None})
    for process in [server.process, *psutil.Process(server.process.pid).children()]:
        process.kill()

    product.serve()
    wait_for(lambda: [s for s in service.spans() if (s.task_id, s.try_number) == ("lost", 2)])
    use = service.call(GetPools("db"))[0]
    assert (use.occupied_slots, use.deferred_slots) == (2, 1)
    service.release("midway")
    assert service.await_run("midway", run) == "success"
    tries = {task.task_id: task.try_number for task in service.tasks("midway")}
    assert tries == {"done": 1, "lost": 2, "retried": 2, "deferred": 1}
    first, second = (span for span in service.spans() if span.task_id == "retried")
    assert second.start - first.start >= 5
    assert service.await_run("steady", reply.json()["dag_run_id"]) == "success"
    wait_for(lambda: len(service.runs("steady", state="success")) == 31)
    assert [run.logical_date for run in service.runs("steady", run_type="scheduled")] == [
        datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=n) for n in range(30)
    ]


TWO_STEPS = """
    with DAG("steps", schedule=None):
        @task(pool="default_pool")
        def step(name, ti):
            with span(ti):
                hold(name)
        step.override(task_id="first")("first") >> step.override(task_id="second")("second")
"""


def test_sigterm_lets_running_tasks_finish_and_starts_nothing_new(product):
    service = Service(product)
    server = product.serve(env={"TURBOFAN_SHUTDOWN_GRACE_S": "120"})
    service.deploy("steps", TWO_STEPS)
    service.trigger("steps")
    wait_for(service.spans)
    family = psutil.Process(server.process.pid).children(recursive=True)
    server.process.terminate()
    wait_for(
        lambda: '"draining": true' in product.cli("workers", "list", "-o", "json").stdout.lower()
    )
    service.release("first")
    assert server.process.wait(60) == 0
    assert [(t.state, t.try_number) for t in service.tasks("steps")] == [
        ("success", 1),
        ("scheduled", 0),
    ]
    wait_for(lambda: not any(is_alive(process.pid) for process in family))


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_a_store_that_cannot_grow_stops_progress_with_a_message_and_loses_nothing(product):
    service = Service(product)
    server = product.serve()
    service.deploy("steps", TWO_STEPS)
    run = service.trigger("steps")
    wait_for(service.spans)
    scheduler = psutil.Process(server.process.pid)
    limits = scheduler.rlimit(psutil.RLIMIT_FSIZE)
    scheduler.rlimit(psutil.RLIMIT_FSIZE, (20_000, limits[1]))
    service.release("first")
    service.release("second")
    wait_for(lambda: "Nothing is lost" in server.output.read_text() and service.spans()[0].ended)
    assert [task.state for task in service.tasks("steps")] == ["running", "none"]
    scheduler.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert service.await_run("steps", run) == "success"
    assert [span.task_id for span in service.spans()] == ["first", "second"]


def test_the_lease_passes_from_run_to_run_to_server_and_no_task_is_restarted(product):
    service = Service(product)
    source = """
        with DAG(os.environ.get("NAME", "unnamed"), schedule=None) as dag:
            @task(pool="two")
            def work(n, ti):
                with span(ti):
                    hold(dag.dag_id)
            work.expand(n=[1, 2] if dag.dag_id == "second" else [1])
    """
    path = service.write("own", source)

    def start(name):
        options = {"env": {"NAME": name}, "stdout": subprocess.DEVNULL}
        command = product.start("run", path, "--pool", "two=2", **options)
        wait_for(lambda: service.spans(name))
        return command

    first, second = start("first"), start("second")
    service.release("first")
    assert first.wait(60) == 0
    wait_for(lambda: len(service.spans("second")) == 2)
    server = product.serve()
    wait_for(lambda: "Scheduling" in server.output.read_text())
    server.process.send_signal(signal.SIGKILL)
    service.release("second")
    assert second.wait(60) == 0
    assert (len(service.spans()), peak(service.spans())) == (3, 2)


@pytest.mark.slow
def test_sigterm_ends_a_server_whose_worker_hangs(product):
    server = product.serve()
    children = psutil.Process(server.process.pid).children()
    worker = next(child for child in children if "turbofan.service.agent" in child.cmdline())
    worker.suspend()
    assert server.stop() == 0
    assert not is_alive(worker.pid)


@pytest.mark.slow
def test_a_web_server_that_dies_while_the_database_is_down_does_not_end_the_server(product):
    with Postgres() as postgres:
        server = product.serve(env={"TURBOFAN_DATABASE_URL": postgres.new_database()})
        postgres.stop()
        children = psutil.Process(server.process.pid).children()
        next(child for child in children if "turbofan.service.web" in child.cmdline()).kill()
        wait_for(lambda: server.output.read_text().count("The web server ended") >= 2)
        postgres.start()
        wait_for(server.is_up)
        assert server.stop() == 0
