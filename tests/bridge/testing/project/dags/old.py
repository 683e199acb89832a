from datetime import datetime

from airflow import DAG
from airflow.operators.python_operator import PythonOperator

with DAG("old", start_date=datetime(2024, 1, 1)) as dag:
    push = PythonOperator(task_id="push", python_callable=lambda ti, ds: ti.xcom_push("day", ds))
    push >> PythonOperator(task_id="pull", python_callable=lambda ti: ti.xcom_pull(key="day"))

if __name__ == "__main__":
    run = dag.test(execution_date=datetime(2024, 3, 2))
    print("RESULT", run.state, run.get_task_instance("pull").xcom_pull("pull"), dag.schedule)
