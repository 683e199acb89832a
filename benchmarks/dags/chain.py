"""An Airflow DAG of 40 tasks in a line."""

from workloads import REUSE, chain

fresh = chain("chain", 40)
reused = chain("chain_reuse", 40, REUSE)
