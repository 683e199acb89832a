"""`execution_timeout` ends a task whatever it is doing, and however often it is deferred."""

import pytest

DAG = """
import ctypes, os, signal, sys, time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from airflow.providers.standard.sensors.time_delta import WaitSensor
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, BaseOperator, task

HERE = Path(os.environ["AIRFLOW_HOME"]).parent

def note(name, what):
    with open(HERE / name, "a") as file:
        print(what, file=file)

def deadlock(library):
    lock, libc = ctypes.create_string_buffer(128), library(None)
    libc.pthread_mutex_lock(lock)
    libc.pthread_mutex_lock(lock)

class Defers(BaseOperator):
    def execute(self, context, event=None):
        self.defer(trigger=TimeDeltaTrigger(timedelta(0)), method_name="execute")

class SlowToKill(BaseOperator):
    def execute(self, context):
        time.sleep(900)

    def on_kill(self):
        time.sleep(1.5)
        note(self.task_id, "on_kill")

defaults = {
    "execution_timeout": timedelta(seconds=0.5),
    "retry_delay": timedelta(0),
    "on_retry_callback": lambda context: note(context["ti"].task_id, "retry"),
    "on_failure_callback": lambda context: note(context["ti"].task_id, "failure"),
}
REUSED = {"executor_config": {"turbofan": {"reuse_process": True}}}

with DAG("d", default_args=defaults):
    task(lambda: deadlock(ctypes.CDLL), task_id="native", retries=1)()
    task.sensor(lambda: deadlock(ctypes.CDLL), task_id="sensor", mode="reschedule")()
    task(lambda n: deadlock(ctypes.PyDLL), task_id="stream").stream(n=[1])

    @task
    def threads():
        with ThreadPoolExecutor() as pool:
            pool.submit(time.sleep, 900).result()

    @task.external_python(python=sys.executable, expect_airflow=False)
    def apart():
        import time
        time.sleep(900)

    @task(**REUSED)
    def deaf():
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        try:
            time.sleep(900)
        except BaseException:
            return "done"

    threads(), apart(), deaf()
    SlowToKill(task_id="slow_to_kill")
    WaitSensor(task_id="deferred", time_to_wait=10, deferrable=True, retries=1)
    WaitSensor(task_id="soft", time_to_wait=10, deferrable=True, soft_fail=True)
    Defers(task_id="defers_again", execution_timeout=timedelta(seconds=2))

    later = task(lambda: time.sleep(1.5), task_id="later", execution_timeout=None, **REUSED)
    task(lambda: 1, task_id="in_time", **REUSED)() >> later()
    task(lambda n: time.sleep(0.1), task_id="long_stream").stream(n=list(range(20)))
"""


@pytest.fixture(scope="module")
def run(shared_product):
    return shared_product.run(DAG, env={"TURBOFAN_KILL_GRACE_S": "0.5"})


@pytest.fixture
def notes(run, shared_product):
    return lambda task_id: (shared_product.folder / task_id).read_text().split()


@pytest.mark.parametrize(
    "task_id", ["sensor", "stream", "threads", "apart", "deaf", "defers_again"]
)
def test_the_task_fails_with_one_callback(run, notes, task_id):
    assert run.task(task_id)["state"] == "failed"
    assert notes(task_id) == ["failure"]


@pytest.mark.parametrize("task_id", ["native", "deferred"])
def test_it_is_retried_and_its_log_says_why(run, notes, task_id):
    assert (run.task(task_id)["state"], run.task(task_id)["try_number"]) == ("failed", 2)
    assert sorted(notes(task_id)) == ["failure", "retry"]
    assert "timed out after 0.5 s (execution_timeout)" in str(run.log(task_id))


def test_on_kill_has_time_to_finish(notes):
    assert notes("slow_to_kill") == ["on_kill", "failure"]


def test_a_deferred_sensor_with_soft_fail_is_skipped(run):
    assert run.task("soft")["state"] == "skipped"


@pytest.mark.parametrize("task_id", ["later", "long_stream"])
def test_a_limit_does_not_outlast_its_task_or_item(run, task_id):
    assert run.task(task_id)["state"] == "success"
