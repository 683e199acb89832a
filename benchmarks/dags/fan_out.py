"""Airflow DAGs that map a task, or a group of two, over a list."""

from workloads import REUSE, fan_out, lane, same

fresh = fan_out("fan_out", same)
reused = fan_out("fan_out_reuse", same, REUSE)
grouped = fan_out("group_reuse", lane, REUSE)
