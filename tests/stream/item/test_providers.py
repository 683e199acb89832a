"""Real providers against servers on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_each_graph_user_gets_exactly_their_own_pages(product):
    more = """
with dag:
    @task
    def device_ids(results):
        return [[each["id"] for page in pages for each in page["value"]] for pages in results]

    device_ids.override(task_id="at_32")(devices.output)
    for name, concurrency, durable in (("at_1", 1, False), ("durable", 8, True)):
        stream = MSGraphAsyncOperator.partial(
            task_id=f"{name}_devices",
            conn_id="graph_stand_in",
            url="users/{userId}/registeredDevices",
            durable=durable,
            on_execute_callback=lambda context: start_graph(),
        ).stream(path_parameters=[{"userId": n} for n in range(1, 9)], concurrency=concurrency)
        device_ids.override(task_id=name)(stream.output)
"""
    run = product.run((EXAMPLES / "graph_devices.py").read_text() + more, "--conf", '{"users": 64}')

    expected = [
        [f"{user}-{page}-{side}" for page in range(1, 3 + user % 3) for side in "ab"]
        for user in range(1, 65)
    ]
    assert run.value("at_32") == expected
    assert run.value("at_1") == run.value("durable") == expected[:8]
    assert run.value("report") == {"users": 64, "devices": sum(map(len, expected))}
    assert run.task("devices")["try_number"] == 1


def test_a_thousand_files_are_downloaded_over_ftp(product):
    run = product.run(EXAMPLES / "ftp_download.py", "--pool", "ftp=10")

    assert run.value("report")["files"] == 1000
    remote, local = (
        {file.name: file.read_text() for file in (product.home / "examples/ftp" / side).iterdir()}
        for side in ("remote", "local")
    )
    assert local == remote and len(local) == 1000


def test_a_paged_api_goes_into_a_database_and_its_one_failure_is_retried(product):
    run = product.run(EXAMPLES / "paged_api_to_database.py")

    assert run.value("report") == {"orders": 2000, "distinct": 2000}
    assert run.task("each_page")["try_number"] == 2


class Shouts(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/missing" else 200)
        self.end_headers()
        self.wfile.write(self.path.upper().encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Shouts) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_deferrable_http_items_store_their_results_once_in_the_xcom_backend(product, port):
    volume = product.folder / "volume"
    run = product.run(
        """
        from airflow.providers.http.operators.http import HttpOperator
        from airflow.sdk import DAG, task

        with DAG("http"):
            @task
            def paths():
                yield "missing"
                yield from (f"page-{n:02}" for n in range(20))

            fetch = HttpOperator.partial(
                task_id="fetch", http_conn_id="api", method="GET", deferrable=True,
                retries=1, retry_delay=0,
            ).stream(endpoint=paths(), concurrency=4, max_failed_items=1)

            @task
            def check(bodies):
                assert bodies == [f"/page-{n:02}".upper() for n in range(20)]
                assert "404" in bodies.failed_items[0].error

            check(fetch.output)
        """,
        env={
            "AIRFLOW_CONN_API": json.dumps(
                {"conn_type": "http", "host": "127.0.0.1", "port": port}
            ),
            "AIRFLOW__CORE__XCOM_BACKEND": (
                "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend"
            ),
            "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": volume.as_uri(),
            "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "0",
        },
    )

    assert run.value("check") is None
    stored = "".join(file.read_text() for file in volume.rglob("*") if file.is_file())
    assert [stored.count(f"/PAGE-{n:02}") for n in range(20)] == [1] * 20
    assert b"/PAGE-" not in b"".join(file.read_bytes() for file in product.home.glob("*.db*"))


def test_a_backend_that_knows_only_plain_json_can_hold_results(product):
    backend = product.write(
        "../backends/plain.py",
        """
        import json
        from airflow.sdk.bases.xcom import BaseXCom

        class Plain(BaseXCom):
            @staticmethod
            def serialize_value(value, **owner):
                return json.dumps(value)

            @staticmethod
            def deserialize_value(result):
                return json.loads(result.value)
        """,
    )
    run = product.run(
        """
        from airflow.sdk import DAG, task

        with DAG("plain"):
            task(lambda results: sum(results), task_id="total")(
                task(lambda x: x, task_id="same").stream(x=range(5), shards=2)
            )
        """,
        env={"AIRFLOW__CORE__XCOM_BACKEND": "plain.Plain", "PYTHONPATH": str(backend.parent)},
    )
    assert run.value("total") == "10"
