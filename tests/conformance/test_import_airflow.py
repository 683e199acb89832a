"""`turbofan import-airflow`. By default the source is a Turbofan, which has the same API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import product as products
from tests.support import replay, stock_airflow
from tests.support.commands import Commands
from tests.support.engines import ENGINES, running
from tests.support.waiting import free_port

DAGS = """
    import os
    from datetime import UTC, datetime

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    first, last = (datetime(2024, 1, day, tzinfo=UTC) for day in (1, int(os.environ["LAST_DAY"])))
    with DAG("daily", schedule="@daily", start_date=first, end_date=last, catchup=True):
        EmptyOperator(task_id="step", depends_on_past=True)
    with DAG("resting", schedule=None):
        EmptyOperator(task_id="step")
"""
VARIABLES = {
    "region": "nörth",
    "limits": '{"rows": 5}',
    "api_key": "hidden by its name",
    "login": '{"password": "hidden inside"}',
    "python": "3.10",
}


@pytest.fixture(scope="module", params=ENGINES)
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    with running(request.param, folder, {"dags/d.py": DAGS}, {"LAST_DAY": "3"}) as engine:
        replay.wait_for_dags(engine.api, ["daily"])
        replay.unpause(engine.api, "daily")
        engine.call("POST", "/pools", {"name": "db", "slots": 3, "include_deferred": True})
        for key, value in VARIABLES.items():
            engine.call("POST", "/variables", {"key": key, "value": value})
        engine.call("POST", "/dags/resting/dagRuns", {"logical_date": None, "dag_run_id": "later"})
        replay.poll(
            lambda: [run["state"] for run in engine.runs("daily")] == ["success"] * 3, 180, "runs"
        )
        password = (stock_airflow if engine.name == "airflow" else products).PASSWORD
        yield (str(engine.api.base_url), "-u", "admin"), {"AIRFLOW_PASSWORD": password}


def test_the_schedule_goes_on_where_the_source_stopped(source, product):
    arguments, env = source
    commands = Commands(product)
    result = commands.attempt("import-airflow", *arguments, "--runs", 2, env=env)
    assert "2 DAGs (1 paused), 2 pools, 2 Variables and 2 runs (2 new)" in result.out
    assert "left out: api_key, login, python." in result.err
    assert "will not run them: resting later." in result.err
    assert "(0 new)" in commands("import-airflow", *arguments, "--runs", 2, env=env)

    product.write("d.py", DAGS)
    api = product.serve(env={"LAST_DAY": "4"}).api

    def runs():
        found = replay.items(api, "/dags/daily/dagRuns", "dag_runs", order_by="logical_date")
        return [(run["logical_date"][:10], run["state"]) for run in found]

    replay.poll(lambda: ("2024-01-04", "success") in runs(), 120, "the next day's run")
    assert runs() == [(f"2024-01-0{day}", "success") for day in (2, 3, 4)]
    assert replay.call(api, "GET", "/dags/resting")["is_paused"]
    pool = replay.call(api, "GET", "/pools/db")
    assert (pool["slots"], pool["include_deferred"]) == (3, True)
    assert commands("variables", "get", "region").strip() == "nörth"
    assert json.loads(commands("variables", "get", "limits")) == {"rows": 5}


def test_a_dry_run_and_a_wrong_password_change_nothing(source, product):
    arguments, env = source
    commands = Commands(product)
    assert "Would copy 2 DAGs" in commands("import-airflow", *arguments, "--dry-run", env=env)
    refusal = commands.refusal("import-airflow", *arguments, env={"AIRFLOW_PASSWORD": "wrong"})
    assert "Airflow refused POST /auth/token" in refusal
    assert "AIRFLOW_PASSWORD" in commands.refusal("import-airflow", *arguments)
    assert commands.json("variables", "list") == []


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("airflow.example.com", "as a URL"),
        ("http://admin:secret@127.0.0.1:{port}", "Leave the login out of the URL"),
        ("http://127.0.0.1:{port}", "Cannot reach Airflow"),
    ],
)
def test_a_bad_address_is_named(product, url, message):
    refusal = Commands(product).refusal("import-airflow", url.format(port=free_port()))
    assert message in refusal and "secret" not in refusal


class Airflow2(BaseHTTPRequestHandler):
    """Replies in the form of Airflow 2.11's, behind a path prefix and with one item a page."""

    interval = {
        "logical_date": "2024-01-01T00:00:00+00:00",
        "data_interval_start": "2024-01-01T00:00:00+00:00",
        "data_interval_end": "2024-01-02T00:00:00+00:00",
    }
    collections = {
        "pools": ("pools", [{"name": "db", "slots": 3, "description": None}]),
        "variables": ("variables", [{"key": "python", "value": "3.10"}, {"key": "b", "value": ""}]),
        "dags": ("dags", [{"dag_id": "old", "is_paused": False}]),
        "dags/old/dagRuns": (
            "dag_runs",
            [{"dag_run_id": "r", "run_type": "dataset_triggered", "state": "failed", **interval}],
        ),
        "dags/old/dagRuns/r/taskInstances": ("task_instances", [{"task_id": "t", "state": None}]),
    }

    def do_GET(self):
        path, _, query = self.path.removeprefix("/team/api/v1/").partition("?")
        if path not in self.collections:
            return self.send_error(404)
        if self.headers["Authorization"] != "Basic YWRtaW46cHc=":
            return self.send_error(401)
        member, items = self.collections[path]
        offset = int(query.partition("offset=")[2].partition("&")[0])
        self.send_response(200)
        self.end_headers()
        page = {member: items[offset : offset + 1], "total_entries": len(items)}
        self.wfile.write(json.dumps(page).encode())
        return None

    def log_message(self, *_):
        pass


def test_airflow_2_is_read_through_its_own_api(product):
    commands = Commands(product)
    with HTTPServer(("127.0.0.1", 0), Airflow2) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/team"
        said = commands("import-airflow", url, "-u", "admin", env={"AIRFLOW_PASSWORD": "pw"})
        server.shutdown()
    assert "1 DAG (0 paused), 1 pool, 2 Variables and 1 run (1 new)" in said
    assert commands("variables", "get", "python").strip() == "3.10"
