"""A chain of tasks that each call a function in an environment that has no Airflow."""

import os

from airflow.sdk import task
from steps import line_of

PYTHON = os.environ.get("BENCHMARK_PYTHON", "/usr/bin/python3")


@task.external_python(python=PYTHON, expect_airflow=False)
def add_one(count):
    return count + 1


def step(task_id, count):
    return add_one.override(task_id=task_id)(count)


dag = line_of(step, "external_python")
