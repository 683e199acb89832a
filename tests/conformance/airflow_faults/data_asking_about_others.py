"""What a task learns when it asks about task instances and runs."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, TaskGroup, task

with DAG("data_asking_about_others", schedule=None):

    @task
    def invert(x):
        return 1 // x

    @task(trigger_rule="all_done")
    def ask(ti):
        own = {"dag_id": ti.dag_id, "run_ids": [ti.run_id]}
        return {
            "all": ti.get_ti_count(**own),
            "failed": ti.get_ti_count(**own, states=["failed"]),
            "no_state": ti.get_ti_count(**own, states=["null"]),
            "index": ti.get_ti_count(**own, map_index=1),
            "group": ti.get_ti_count(**own, task_group_id="outer"),
            "group_and_task": ti.get_ti_count(**own, task_group_id="outer", task_ids=["ask"]),
            "states": ti.get_task_states(**own)[ti.run_id],
            "group_states": ti.get_task_states(**own, task_group_id="outer.inner")[ti.run_id],
            "runs": ti.get_dr_count(**own, states=["running"]),
            "run_state": ti.get_dagrun_state(ti.dag_id, ti.run_id),
            "previous_run": ti.get_previous_dagrun(),
            "paused": ti.get_dag(ti.dag_id).is_paused,
            "breadcrumbs": [
                [crumb["task_id"], crumb["map_index"], crumb["state"]]
                for crumb in ti.get_task_breadcrumbs(ti.dag_id, ti.run_id)
            ],
        }

    with TaskGroup("outer") as outer:
        EmptyOperator(task_id="first")
        with TaskGroup("inner"):
            invert.expand(x=[0, 1])
    outer >> ask() >> EmptyOperator(task_id="last")
