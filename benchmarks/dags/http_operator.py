"""A chain of tasks that each make one HTTP request."""

from airflow.providers.http.operators.http import HttpOperator
from steps import line_of


def step(task_id, count):
    return HttpOperator(
        task_id=task_id, http_conn_id="benchmark_http", method="GET", endpoint=f"after/{count}"
    ).output


dag = line_of(step, "http")
