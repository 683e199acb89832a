"""A chain of tasks that each run a Bash command, which prints 20 lines and its result."""

from airflow.providers.standard.operators.bash import BashOperator
from steps import line_of


def step(task_id, count):
    return BashOperator(task_id=task_id, bash_command=f"seq 20; echo $(( {count} + 1 ))").output


dag = line_of(step, "bash")
