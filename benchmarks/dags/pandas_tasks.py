"""Two DAGs, a chain and a map, whose tasks import pandas in their body, as Airflow advises."""

from airflow.sdk import task
from steps import line_of
from workloads import fan_out


@task
def add(n, amount=0):
    import pandas as pd

    orders = pd.DataFrame({"shop": ["north", "south", "north"], "amount": [n, 7, amount]})
    return int(orders.groupby("shop")["amount"].sum()["north"])


def step(task_id, count):
    return add.override(task_id=task_id)(count, 1)


chained = line_of(step, "pandas_chain", 20)
mapped = fan_out("pandas_map", add)
