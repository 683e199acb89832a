"""The shape of the real workloads: a line of steps, each of which adds one to a count.

A DAG file has a function `step(task_id, count)`, which makes one step and returns its output. In
the DAG, `count` is the output of the step before. To measure the bare work, it is a number.
"""

import time

from airflow.sdk import DAG, task
from workloads import report


@task
def begin(ti):
    ti.xcom_push("began", time.time())
    return 0


@task
def arrive(count, **context):
    reached = time.time()
    began = context["ti"].xcom_pull("begin", key="began")
    report(context, began=began, ended=reached, count=int(count))


def line_of(step, dag_id, length=10):
    with DAG(dag_id) as dag:
        count = begin()
        for number in range(length):
            count = count >> step(f"step{number}", count)
        arrive(count)
    return dag
