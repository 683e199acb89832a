"""NaN and infinity are no JSON, but a task may return them. Airflow fails it."""

from airflow.sdk import DAG, task

with DAG("data_not_a_number", schedule=None):

    @task
    def produce(text):
        return {"value": float(text), "other": None}

    produce.expand(text=["nan", "inf", "1.5"])
