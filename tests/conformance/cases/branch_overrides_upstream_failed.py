"""A branch or a short circuit also skips a task that had already become upstream_failed."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task

with DAG("branch_overrides_upstream_failed", schedule=None):

    @task
    def fails():
        raise ValueError("on purpose")

    @task.short_circuit(trigger_rule="all_done")
    def gate():
        return False

    @task.branch(trigger_rule="all_done")
    def branch():
        return None

    failure = fails()
    far, near = EmptyOperator(task_id="far"), EmptyOperator(task_id="near")
    failure >> [far, near]
    failure >> gate() >> EmptyOperator(task_id="between") >> far
    failure >> branch() >> near
