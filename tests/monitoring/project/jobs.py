import os
from datetime import timedelta

from airflow.sdk import DAG, Asset, BaseOperator, BaseOperatorLink, task


class JobPage(BaseOperatorLink):
    name = "Job page"

    def get_link(self, operator, *, ti_key):
        return operator.address


class Job(BaseOperator):
    operator_extra_links = (JobPage(),)

    def __init__(self, address, **kwargs):
        super().__init__(**kwargs)
        self.address = address

    def execute(self, context):
        pass


with DAG("good", is_paused_upon_creation=False):
    Job(task_id="load", address="https://jobs.test/7?a=1&b=2", outlets=[Asset("orders")])
    Job.partial(task_id="each").expand(address=["javascript:alert(1)", "https://jobs.test/8"])

with DAG("bad", is_paused_upon_creation=False):
    task(lambda: os._exit(3), task_id="crash", retries=1, retry_delay=timedelta(0))()

with DAG("paused"):
    task(lambda: 1, task_id="idle", pool="missing")()
