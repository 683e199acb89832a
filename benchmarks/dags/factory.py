"""One file that makes 500 Airflow DAGs, each of 5 tasks in a line."""

from workloads import chain

for number in range(500):
    chain(f"factory{number}", 5)
