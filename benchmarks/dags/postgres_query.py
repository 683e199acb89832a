"""A chain of tasks that each insert a row into PostgreSQL."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from steps import line_of


def only_value(cursor):
    return cursor.fetchone()[0]


def step(task_id, count):
    return SQLExecuteQueryOperator(
        task_id=task_id,
        conn_id="benchmark_postgres",
        sql=f"INSERT INTO counts VALUES ({count} + 1) RETURNING n",
        handler=only_value,
    ).output


dag = line_of(step, "sql")
