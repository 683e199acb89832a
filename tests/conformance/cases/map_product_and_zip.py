"""Several expanded arguments multiply; zip stops at the shortest unless it has a fill value."""

from airflow.sdk import DAG, task

with DAG("map_product_and_zip", schedule=None):

    @task
    def listed(values):
        return values

    @task
    def pair(a, b=None):
        return [a if isinstance(a, str | int) else list(a), b]

    letters = listed.override(task_id="letters")(["x", "y"])
    numbers = listed.override(task_id="numbers")([1, 2, 3])
    pair.override(task_id="product").expand(a=letters, b=[True, False])
    pair.override(task_id="shortest").expand(a=letters.zip(numbers))
    pair.override(task_id="longest").expand(a=letters.zip(numbers, fillvalue="-"))
