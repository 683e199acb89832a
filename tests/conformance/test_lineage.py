"""The listeners of OpenLineage and Cosmos hear of runs as they do on Airflow.

They need `pip install apache-airflow-providers-openlineage astronomer-cosmos`.
"""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

from tests.support.engines import running
from tests.support.waiting import wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not find_spec("openlineage"), reason="OpenLineage is not installed"),
    pytest.mark.skipif(not find_spec("cosmos"), reason="astronomer-cosmos is not installed"),
]

FILES = {
    "dags/traced.py": """
        from airflow.sdk import DAG, Asset, task

        orders = Asset("file://localhost/orders.csv")

        with DAG("produce", description="Makes orders.", tags=["shop"]):
            task(task_id="write", outlets=[orders])(lambda: 1)()

        with DAG("consume", schedule=[orders], is_paused_upon_creation=False):
            task(task_id="read")(lambda: 1 / 0)()
    """,
    "dags/models.py": """
        from airflow.sdk import DAG, task
        from cosmos import ProfileConfig
        from cosmos.operators.local import DbtRunLocalOperator

        with DAG("models"):
            profile = ProfileConfig("shop", "dev", __file__)
            run = DbtRunLocalOperator(task_id="run", project_dir=".", profile_config=profile)
            task(task_id="fails")(lambda: 1 / 0)() >> run
    """,
    # What Cosmos's listener would send to its makers is written down instead.
    "plugins/usage.py": """
        from cosmos import telemetry
        from journal import note

        def write_down(event, metrics):
            note(event, f"{metrics.get('status')} {metrics.get('task_count')}")

        telemetry.emit_usage_metrics_if_enabled = write_down
    """,
}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(201)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module", params=["turbofan", "airflow"])
def traced(request, tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.events = events = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        transport = {"type": "http", "url": f"http://127.0.0.1:{server.server_port}"}
        env = {
            "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(transport),
            "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "120",
            "AIRFLOW__CORE__TASK_SUCCESS_OVERTIME": "120",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
            "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
            "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False",
            "DO_NOT_TRACK": "True",
            "NO_PROXY": "127.0.0.1",
        }
        with running(request.param, tmp_path_factory.mktemp("lineage"), FILES, env) as engine:
            engine.run("produce")
            engine.run("models")
            yield engine, events
        server.shutdown()


def test_openlineage_sends_the_events_of_runs_and_tasks(traced):
    _, events = traced

    def ours():
        return [event for event in events if not event["job"]["name"].startswith("models")]

    wait_for(lambda: len(ours()) >= 8, 300, "the events")
    by_name = {(event["job"]["name"], event["eventType"]): event for event in ours()}
    assert Counter(by_name.keys()) == Counter(
        [(job, kind) for job in ("produce", "produce.write") for kind in ("START", "COMPLETE")]
        + [(job, kind) for job in ("consume", "consume.read") for kind in ("START", "FAIL")]
    )
    assert len(ours()) == 8
    start, end = by_name["produce", "START"], by_name["produce", "COMPLETE"]
    write, failed = (
        by_name["produce.write", "COMPLETE"],
        by_name["consume", "FAIL"]["run"]["facets"],
    )
    parent = write["run"]["facets"]["parent"]["run"]["runId"]
    assert start["run"]["runId"] == end["run"]["runId"] == parent
    assert set(start["job"]["facets"]) == {
        "airflow",
        "documentation",
        "jobType",
        "ownership",
        "tags",
    }
    assert list(start["job"]["facets"]["airflow"]["tasks"]) == ["write"]
    assert set(end["run"]["facets"]) - {"tags"} == {
        "airflowDagRun",
        "airflowState",
        "processing_engine",
    }
    assert end["run"]["facets"]["airflowState"]["tasksState"] == {"write": "success"}
    run = end["run"]["facets"]["airflowDagRun"]["dagRun"]
    names = ("run_type", "triggered_by", "dag_version_number", "dag_bundle_name")
    assert [run[name] for name in names] == ["manual", "rest_api", 1, "dags-folder"]
    assert failed["errorMessage"]["message"] == "task_failure"
    (upstream,) = failed["jobDependencies"]["upstream"]
    assert (upstream["job"]["name"], upstream["run"]["runId"]) == (
        "produce.write",
        write["run"]["runId"],
    )


def test_cosmos_hears_of_a_run_with_its_dag(traced):
    engine, _ = traced
    if engine.name == "airflow":
        pytest.skip("Cosmos does not know its own tasks in the form that Airflow's scheduler has")
    assert engine.notes("dag_run", at_least=1) == ["failed 2"]
    reply = engine.api.get("/api/turbofan/dags/~/dagRuns/~/callbackFailures")
    assert reply.json()["callback_failures"] == []
