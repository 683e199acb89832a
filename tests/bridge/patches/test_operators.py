"""Arguments and functions of the standard provider take effect as they were written."""

import json

import pytest

DAGS = '''
import os, sys, threading, time
from datetime import timedelta
from pathlib import Path
from airflow.providers.standard.operators.python import ExternalPythonOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator as Trigger
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.sdk import DAG, BaseOperator, TaskGroup, task

HERE = Path(os.environ["AIRFLOW_HOME"]).parent
AGAIN = {"retries": 1, "retry_delay": timedelta(0)}
WAITING = {"wait_for_completion": True, "poke_interval": 0.05, "logical_date": None}

def interrupted(context):
    if context["ti"].try_number == 1:
        def die():
            while not (HERE / "child began").exists():
                time.sleep(0.02)
            os.kill(os.getpid(), 9)
        threading.Thread(target=die).start()
    else:
        (HERE / "retry began").touch()

with DAG("slow"):
    @task
    def hold():
        (HERE / "child began").touch()
        while not (HERE / "retry began").exists():
            time.sleep(0.02)
    hold()

with DAG("broken"):
    task(lambda: 1 / 0, task_id="t")()

for name in ("quick", "called", "alerts"):
    with DAG(name):
        with TaskGroup("group"):
            task(lambda: 1, task_id="t")()

with DAG("main"):
    Trigger(task_id="killed", trigger_dag_id="slow", pre_execute=interrupted, **WAITING, **AGAIN)
    Trigger(task_id="child_fails", trigger_dag_id="broken", **WAITING, **AGAIN)
    Trigger(task_id="deferred", trigger_dag_id="quick", deferrable=True, **WAITING)
    Trigger(task_id="endless", trigger_dag_id="quick", allowed_states=["failed"], failed_states=[],
            execution_timeout=timedelta(seconds=0.3), **WAITING)
    same = {"trigger_dag_id": "quick", "trigger_run_id": "same", "logical_date": None}
    Trigger(task_id="first", **same) >> [
        Trigger(task_id="taken", **same, **AGAIN),
        Trigger(task_id="skips", skip_when_already_exists=True, **same),
    ]

    @task
    def loop(**context):
        for n in range(2):
            Trigger(task_id=f"t{n}", trigger_dag_id="called", deferrable=True, **WAITING).execute(
                context if n else {}
            )
        return "reached"
    loop()

    def alert(context):
        Trigger(task_id="alert", trigger_dag_id="alerts", logical_date=None).execute(context)
    task(lambda: 1 / 0, task_id="alerting", on_retry_callback=alert, on_failure_callback=alert,
         **AGAIN)()

    for name, arguments in {
        "no_dag": {"external_dag_id": "absent"},
        "no_task": {"external_task_ids": ["group.t", "absent"], "deferrable": True},
        "no_group": {"external_task_group_id": "absent", "mode": "reschedule"},
        "exists": {"external_task_id": "group.t", "timeout": 0, "soft_fail": True},
    }.items():
        arguments = {"external_dag_id": "quick", "check_existence": True, **arguments}
        ExternalTaskSensor(task_id=name, **arguments)

    @task.external_python(python=sys.executable, expect_airflow=False)
    def decorated():
# at the margin
        return """one
        # two
  \\x20
three\x0c"""
    decorated()

    class Checked(BaseOperator):
        def __init__(self, rows=0, **kwargs):
            super().__init__(**kwargs)
            self.rows = rows
        def execute(self, context):
            return self.rows
        def post_execute(self, context, result=None):
            assert result == self.rows
    class Unaware(Checked):
        def post_execute(self, context):
            print("called without")
    Checked(task_id="checked", rows=3), Unaware(task_id="unaware")
    Checked.partial(task_id="checked_items").stream(rows=[1, 2])

    def plain():
        return """one
            two
        """
    ExternalPythonOperator(
        task_id="plain", python=sys.executable, python_callable=plain, expect_airflow=False
    )
'''


@pytest.fixture(scope="module")
def run(shared_product):
    return shared_product.run(DAGS, "main", "--logical-date", "2024-01-01")


@pytest.fixture
def runs_of(run, shared_product):
    return lambda dag_id: json.loads(
        shared_product.cli("dags", "list-runs", dag_id, "-o", "json").stdout
    )


def ending(run, task_id):
    task = run.task(task_id)
    return task["state"], task["try_number"]


def said(run, task_id):
    return str(run.log(task_id))


def test_a_retry_waits_for_the_run_that_it_already_made(run, runs_of):
    assert ending(run, "killed") == ("success", 2)
    assert len(runs_of("slow")) == 1


def test_a_retry_makes_a_new_run_in_place_of_one_that_failed(run, runs_of):
    assert ending(run, "child_fails") == ("failed", 2)
    assert len(runs_of("broken")) == 2


def test_the_wait_can_be_deferred_and_can_time_out(run):
    assert ending(run, "deferred") == ("success", 1)
    assert ending(run, "endless") == ("failed", 1)
    assert "AirflowTaskTimeout" in said(run, "endless")


def test_a_run_that_exists_fails_the_task_for_good_or_skips_it(run):
    assert ending(run, "taken") == ("failed", 1)
    assert "already has a run" in said(run, "taken")
    assert ending(run, "skips") == ("skipped", 1)


def test_a_task_that_calls_the_operator_goes_on_afterwards(run, runs_of):
    assert run.value("loop") == "reached"
    assert [each["state"] for each in runs_of("called")] == ["success"] * 2


def test_each_callback_that_calls_the_operator_makes_a_run(run, runs_of):
    assert len(runs_of("alerts")) == 2


@pytest.mark.parametrize(
    ("task_id", "error"),
    [
        ("no_dag", "ExternalDagNotFoundError"),
        ("no_task", "ExternalTaskNotFoundError"),
        ("no_group", "ExternalTaskGroupNotFoundError"),
    ],
)
def test_check_existence_names_what_is_missing(run, task_id, error):
    assert ending(run, task_id) == ("failed", 1)
    assert error in said(run, task_id) and "absent" in said(run, task_id)


def test_check_existence_lets_the_sensor_wait_for_what_exists(run):
    assert ending(run, "exists") == ("skipped", 1)


def test_a_function_for_another_interpreter_keeps_its_strings(run):
    assert run.value("decorated") == "one\n        # two\n   \nthree\x0c"
    assert run.value("plain") == "one\n            two\n        "


def test_a_subclasss_post_execute_gets_the_result_if_it_takes_one(run):
    assert ending(run, "checked") == ending(run, "checked_items") == ("success", 1)
    assert ending(run, "unaware") == ("success", 1)
    assert "called without" in said(run, "unaware")
