import os
import subprocess
import sys
from datetime import UTC, datetime, time, timedelta

from turbofan.bridge.patches.airflow2 import table


def test_every_old_module_and_name_leads_somewhere(forks):
    missing = forks.evaluate(
        """
        import importlib
        result = []
        for module, name in wanted:
            try:
                getattr(importlib.import_module(module), name)
            except ModuleNotFoundError as error:
                result.append(error.name)
        """,
        wanted=[(old, "__name__") for old in table.MODULES]
        + [old.rpartition(".")[::2] for old in table.NAMES],
    )
    assert all(name.startswith("airflow.providers.") for name in missing)
    inner = [name for name in missing if {"hooks", "operators", "sensors"} & {*name.split(".")}]
    removed = [f"airflow.providers.{name}.operators" for name in ("postgres", "sqlite")]
    assert inner == removed, "only old releases have these"


def test_a_dag_written_for_airflow_2_loads(parser):
    before = datetime.now(UTC)
    dag = parser.dag("""
        from airflow import DAG
        from airflow.datasets import Dataset
        from airflow.models.baseoperator import BaseOperator
        from airflow.operators.bash_operator import BashOperator
        from airflow.operators.dummy import DummyOperator
        from airflow.operators.python_operator import PythonOperator
        from airflow.operators.trigger_dagrun import TriggerDagRunOperator
        from airflow.providers.http.operators.http import SimpleHttpOperator
        from airflow.utils.dates import days_ago
        from airflow.utils.decorators import apply_defaults
        from airflow.utils.helpers import chain
        from airflow.utils.log.secrets_masker import mask_secret
        from airflow.utils.timezone import make_aware, utcnow
        from airflow.utils.trigger_rule import TriggerRule
        from airflow.utils.weekday import WeekDay

        class Own(BaseOperator):
            @apply_defaults
            def __init__(self, *args, **kwargs):
                super().__init__(*args, **kwargs)

        defaults = {"start_date": days_ago(2), "task_concurrency": 2, "provide_context": True}
        dag = DAG(
            "old", default_args=defaults, schedule_interval="@daily", concurrency=3,
            default_view="graph", orientation="LR",
        )
        assert dag.schedule_interval == "@daily" and dag.fileloc == __file__
        a = DummyOperator(task_id="a", dag=dag, trigger_rule="dummy", outlets=[Dataset("s3://b/k")])
        b = PythonOperator(
            task_id="b", dag=dag, python_callable=print, provide_context=True, task_concurrency=1
        )
        BashOperator(task_id="c", dag=dag, bash_command=b.output)
        Own(task_id="d", dag=dag, trigger_rule=TriggerRule.NONE_FAILED_OR_SKIPPED)
        e = TriggerDagRunOperator(task_id="e", dag=dag, trigger_dag_id="x", execution_date=b.output)
        task(task_id="f", dag=dag, task_concurrency=7)(lambda x: x).expand(x=[1])
    """)
    tasks = {task.task_id: task for task in dag.tasks}
    days = {moment.date() - timedelta(days=2) for moment in (before, datetime.now(UTC))}
    assert dag.schedule.start_date in {datetime.combine(day, time(), UTC) for day in days}
    assert dag.schedule.has_intervals and not dag.schedule.catchup
    assert dag.max_active_tasks == 3
    assert [tasks[name].max_active_tis_per_dag for name in "abcf"] == [2, 1, 2, 7]
    assert tasks["a"].trigger_rule == "always" and tasks["a"].outlets[0].uri == "s3://b/k"
    assert tasks["d"].trigger_rule == "none_failed_min_one_success"
    assert tasks["c"].upstream == tasks["e"].upstream == ("b",)


def test_tasks_get_execution_date_and_its_family(product):
    run = product.run(
        """
        import sys
        from airflow.operators.bash_operator import BashOperator
        from airflow.operators.python_operator import PythonOperator
        from airflow.sdk import DAG, task

        def push_duration(context):
            context["ti"].xcom_push("return_value", context["ti"].duration > 0)

        with DAG("old", schedule_interval="@daily", user_defined_macros={"tomorrow_ds": "own"}):
            BashOperator(
                task_id="template",
                bash_command="echo {{ execution_date.year }} {{ yesterday_ds_nodash }} "
                "{{ next_ds }} {{ tomorrow_ds }} {{ dag_run.execution_date.day }} "
                "$AIRFLOW_CTX_EXECUTION_DATE",
            )
            PythonOperator(
                task_id="keywords",
                provide_context=True,
                python_callable=lambda **c: [c["prev_ds"], c["ti"].execution_date.month],
            )
            task(task_id="timed", on_success_callback=push_duration)(lambda: None)()
            task(task_id="named")(lambda execution_date: execution_date.day)()
            task.bash(task_id="shell")(lambda yesterday_ds: f"echo {yesterday_ds}")()
            task(task_id="own_argument")(lambda execution_date, **_: execution_date)("given")
            task(task_id="own_keyword")(lambda prev_ds="default": prev_ds)(prev_ds="given")
            task(task_id="own_default")(lambda next_ds="default": next_ds)()

            @task.external_python(python=sys.executable)
            def child(execution_date):
                from airflow.operators.dummy import DummyOperator
                from airflow.utils.dates import days_ago
                return [execution_date.day, days_ago(1).hour, DummyOperator.__name__]
            child()
        """,
        "--logical-date",
        "2024-03-05T09:00",
    )
    assert {task["task_id"]: run.value(task["task_id"]) for task in run.tasks} == {
        "template": "2024 20240304 2024-03-05 own 5 2024-03-05T09:00:00+00:00",
        "keywords": ["2024-03-05", 3],
        "timed": True,
        "named": 5,
        "shell": "2024-03-04",
        "own_argument": "given",
        "own_keyword": "given",
        "own_default": "default",
        "child": [5, 0, "EmptyOperator"],
    }


STOCK = """
import importlib.util, sys
import airflow
print(sorted(name for name in sys.modules if name.startswith("turbofan.")))
from airflow.sdk import DAG, TaskGroup, task
from airflow.providers.standard.operators.bash import BashOperator
assert task(lambda x: x).stream and BashOperator.partial(task_id="t").stream
assert importlib.util.find_spec("airflow.operators.bash_operator") is None
assert DAG("d", default_args={"max_active_runs": 3}).max_active_runs == 16
for refused in lambda: DAG("d", schedule_interval=None), lambda: TaskGroup("g", pool="p"):
    try:
        refused()
    except TypeError:
        continue
    sys.exit("accepted")
"""


def test_stock_airflow_gains_stream_and_nothing_else(tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "TURBOFAN"))}
    result = subprocess.run(
        [sys.executable, "-c", STOCK],
        env=env | {"AIRFLOW_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    patches = [".patches", ".patches.hooks", ".patches.stream"]
    of_bridge = ["", ".entry", ".parse", ".parse.origins", *patches, ".sdk", ".testing"]
    loaded = [*(f"turbofan.bridge{name}" for name in of_bridge), "turbofan.errors"]
    assert result.stdout.splitlines()[0] == str(
        [*loaded, "turbofan.stream", "turbofan.stream.entry"]
    )
