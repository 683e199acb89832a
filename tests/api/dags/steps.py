"""DAGs whose tasks need no process."""

from datetime import UTC, datetime

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, TaskGroup


def steps(dag_id, pool="default_pool", **options):
    with DAG(dag_id, **{"is_paused_upon_creation": False, **options}) as dag:
        first = EmptyOperator(task_id="first", pool=pool)
        with TaskGroup("middle") as middle:
            EmptyOperator(task_id="left")
            EmptyOperator(task_id="right")
        first >> middle >> EmptyOperator(task_id="last")
    return dag


quick = steps("quick", tags=["sales"])
dated = steps("dated")
doomed = steps("doomed")
listening = steps("listening", schedule=[Asset("orders")])
blocked = steps("blocked", pool="absent")
gated = steps("gated", pool="gate")
switch_a = steps("switch_a")
switch_b = steps("switch_b")
parked = steps("parked", is_paused_upon_creation=True)
held = steps("held", is_paused_upon_creation=True)
daily = steps(
    "daily",
    pool="absent",
    schedule="@daily",
    start_date=datetime(2020, 1, 1, tzinfo=UTC),
    end_date=datetime(2020, 2, 1, tzinfo=UTC),
)
