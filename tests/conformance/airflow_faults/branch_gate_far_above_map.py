"""A closed gate skips all below it whatever their rule, but misses a map that has expanded."""

from airflow.sdk import DAG, task

with DAG("branch_gate_far_above_map", schedule=None):

    @task.short_circuit
    def gate():
        return False

    @task(trigger_rule="all_done")
    def step(x):
        return x

    (
        gate()
        >> step.override(task_id="between")(0)
        >> [step.override(task_id="plain")(1), step.override(task_id="mapped").expand(x=[2])]
    )
