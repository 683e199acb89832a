"""A chain of tasks that each write an object to S3 and read it back."""

from airflow.providers.amazon.aws.hooks.s3 import S3Hook
from airflow.sdk import task
from steps import line_of


@task
def store_next(count):
    hook = S3Hook("benchmark_s3")
    hook.load_string(str(count + 1), "count", "benchmark", replace=True)
    return int(hook.read_key("count", "benchmark"))


def step(task_id, count):
    return store_next.override(task_id=task_id)(count)


dag = line_of(step, "s3")
