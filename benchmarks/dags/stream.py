"""The work of the mapped DAG as a stream, where Turbofan is installed."""

from airflow.sdk import DAG
from workloads import numbers, same, total

if hasattr(same, "stream"):
    with DAG("stream"):
        total(same.stream(n=numbers()))
