"""The DAGs of the old stores. Do not edit them: the stores hold this file's versions."""

import os
import time
from datetime import datetime

from airflow.providers.standard.triggers.file import FileTrigger
from airflow.sdk import DAG, BaseOperator, Connection, Variable, task


class AwaitFile(BaseOperator):
    def execute(self, context):
        trigger = FileTrigger("proceed", poke_interval=0.1)
        self.defer(trigger=trigger, method_name="resume", kwargs={"word": "resumed"})

    def resume(self, context, event, word):
        return word


with DAG("midway", is_paused_upon_creation=False):

    @task
    def numbers():
        return list(range(10))

    @task(retries=1, retry_delay=0)
    def square(number):
        while number >= 6 and not os.path.exists("proceed"):
            time.sleep(0.1)
        with open("squared", "a") as file:
            print(number, file=file)
        return number**2

    @task
    def report(squares, word):
        return [list(squares), word, Variable.get("colour"), Connection.get("crm").password]

    report(square.stream(number=numbers(), concurrency=1), AwaitFile(task_id="wait").output)

with DAG("daily", schedule="@daily", start_date=datetime(2024, 1, 1)):
    task(lambda ds: ds, task_id="day")()
