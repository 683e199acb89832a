"""DAGs that a test steers through the file that their conf names."""

import time
from pathlib import Path

from airflow.sdk import DAG, task

with DAG("talker", is_paused_upon_creation=False):

    @task
    def talk(params):
        print("before")
        while not Path(params["flag"]).exists():
            time.sleep(0.05)
        print("after")

    talk()

with DAG("items", is_paused_upon_creation=False):

    @task
    def fetch(page, params):
        if page in (2, 4) and not Path(params["flag"]).exists():
            raise ValueError(f"page {page} is broken")
        return page

    @task
    def total(pages):
        return sum(pages)

    total(fetch.stream(page=list(range(6)), max_failed_items=2))
