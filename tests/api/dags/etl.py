from datetime import timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Param, TaskGroup, task

with DAG(
    "etl",
    dag_display_name="Nightly <load>",
    description="Squares numbers",
    doc_md="# ETL",
    tags=["sales", "nightly"],
    default_args={"owner": "ana"},
    params={"count": Param(3, type="integer"), "api_token": "hunter2"},
    dagrun_timeout=timedelta(minutes=10),
    is_paused_upon_creation=False,
):

    @task(task_display_name="Get numbers", execution_timeout=timedelta(minutes=5))
    def extract(params):
        print("first line")
        print("Second Line")
        return list(range(params["count"]))

    @task
    def square(number):
        return number * number

    @task(retries=1, retry_delay=timedelta(0))
    def flaky(ti):
        if ti.try_number == 1:
            raise RuntimeError("not yet")
        return ("a", 1)

    with TaskGroup("report"):
        announce = BashOperator(task_id="announce", bash_command="echo {{ run_id }}")

    [square.expand(number=extract()), flaky()] >> announce
