DAG = """
from airflow.sdk import DAG, Variable, task

with DAG("d"):
    @task
    def login():
        return [Variable.get("api_token"), {"password": "made-up-here"}]

    @task
    def get_token():
        return "minted-just-now"

    @task
    def use(values, token):
        print("got", values[0], values[1]["password"], token)
        return len(values[0])

    use(login(), get_token())
"""


def test_a_secret_that_travels_through_an_xcom_backend_is_masked_where_it_arrives(product):
    product.cli("variables", "set", "api_token", "in the store")
    backend = "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend"
    settings = {
        "AIRFLOW__CORE__XCOM_BACKEND": backend,
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": (product.folder / "xcoms").as_uri(),
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "5",
    }
    run = product.run(DAG, env=settings)
    assert run.value("login").startswith("file://")
    assert run.value("use") == len("in the store")
    assert "got *** *** ***" in [line["event"] for line in run.log("use")]
