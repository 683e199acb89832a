"""A task with the rule `always` runs even when a setup further up has failed."""

from airflow.sdk import DAG, task

with DAG("teardown_always_in_scope", schedule=None):

    @task
    def create():
        raise ValueError("on purpose")

    @task
    def step():
        return "ran"

    @task(trigger_rule="all_done")
    def late():
        return "ran"

    setup = create()
    (
        setup
        >> step.override(task_id="work")()
        >> [step.override(task_id="always", trigger_rule="always")(), late()]
        >> step.override(task_id="delete")().as_teardown(setups=setup)
    )
