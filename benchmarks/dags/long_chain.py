"""An Airflow DAG of 100 tasks in a line."""

from workloads import chain

dag = chain("long_chain", 100)
