"""A task or a group that expands over a mapped group gets one instance for its only result."""

from airflow.sdk import DAG, task, task_group

with DAG("mapgroup_of_one_feeds_expansion", schedule=None):

    @task
    def twice(x):
        return [x, x]

    @task_group
    def lane(x):
        return twice(x)

    results = lane.expand(x=[1])
    twice.override(task_id="after").expand(x=results)
    lane.override(group_id="second").expand(x=results)
