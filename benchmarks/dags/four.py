"""An Airflow DAG of 4 tasks in a line."""

from workloads import chain

dag = chain("four", 4)
