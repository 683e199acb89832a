"""A task can set, list, read and delete Variables, and the next task sees it."""

from airflow.sdk import DAG, Connection, Variable, task
from airflow.sdk.exceptions import AirflowNotFoundException

with DAG("data_variables", schedule=None):

    @task
    def write():
        Variable.set("case_text", "first")
        Variable.set("case_text", "second", description="overwritten")
        Variable.set("case_json", {"a": [1, None]}, serialize_json=True)
        Variable.set("case_gone", "soon")
        Variable.delete("case_gone")
        Variable.delete("case_never_there")

    @task
    def read(templated):
        return {
            "text": Variable.get("case_text"),
            "json": Variable.get("case_json", deserialize_json=True),
            "gone": Variable.get("case_gone", default="default"),
            "keys": sorted(Variable.keys(prefix="case_")),
            "templated": templated,
        }

    @task
    def missing_connection():
        try:
            Connection.get("case_nowhere")
        except AirflowNotFoundException:
            return "not found"

    write() >> read("{{ var.value.case_text }} {{ var.json.case_json.a[0] }}")
    missing_connection()
