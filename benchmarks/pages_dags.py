"""The DAGs of `benchmarks.pages`."""

import random

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, chain, task

for number in range(1000):
    with DAG(f"small_{number:04}", tags=[f"team_{number % 20}"], description="One of a thousand"):
        chain(*(EmptyOperator(task_id=f"step_{step}") for step in range(5)))

# Twenty layers of fifty tasks. Each follows one in the layer before it and one anywhere earlier.
with DAG("graph", is_paused_upon_creation=False):
    choose = random.Random(0)
    tasks = [task(lambda: None, task_id=f"task_{n:03}", pool="shut")() for n in range(1000)]
    for number in range(50, 1000):
        layer = number // 50 * 50
        for upstream in {choose.randrange(layer - 50, layer), choose.randrange(layer)}:
            tasks[upstream] >> tasks[number]

with DAG("wide", is_paused_upon_creation=False):
    task(lambda n: None, task_id="item", pool="shut").expand(n=list(range(100_000)))
