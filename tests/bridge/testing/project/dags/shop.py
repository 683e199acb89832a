import os
from datetime import timedelta

import prices
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, BaseOperator, Connection, TaskGroup, Variable, task


class AwaitPrice(BaseOperator):
    def execute(self, context):
        self.defer(trigger=prices.PriceTrigger(), method_name="resume")

    def resume(self, context, event):
        return event


def report(context):
    prices.fetch()


with DAG("shop", on_success_callback=report):

    @task(retries=1, retry_delay=timedelta(0), executor_config={"turbofan": {"pools": {"api": 2}}})
    def fetch(ti):
        os.environ["LEFT_BY_A_TASK"] = "yes"
        assert ti.try_number == 2
        return prices.fetch()

    with TaskGroup("sums", pool="warehouse"):
        doubled = task(lambda n: 2 * n, task_id="double").expand(n=fetch())
        squared = task(lambda n: n * n, task_id="square").stream(n=doubled)
        task(lambda all: sum(all), task_id="total")(squared)
    AwaitPrice(task_id="wait")

with DAG("secrets", params={"unit": "kg"}):

    @task
    def read(params):
        return [Variable.get("rate"), Connection.get("db").host, params["unit"], os.getpid()]

    read()

with DAG("parent"):
    TriggerDagRunOperator(
        task_id="start", trigger_dag_id="old", wait_for_completion=True, poke_interval=0.1
    )
