"""`turbofan import-airflow`. By default the source is a Turbofan, which has the same API."""

import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import product as products
from tests.support import replay, stock_airflow
from tests.support.commands import Commands
from tests.support.engines import ENGINES, running
from tests.support.stock_airflow2 import StockAirflow2
from tests.support.waiting import free_port

DAGS = """
    import os
    from datetime import datetime, timezone

    from airflow import DAG
    from airflow.operators.empty import EmptyOperator

    last_day = int(os.environ["LAST_DAY"])
    first, last = (datetime(2024, 1, day, tzinfo=timezone.utc) for day in (1, last_day))
    for name in ("daily", "backfilled", "by_hand"):
        # The source's scheduler is to leave the days of one DAG to a backfill.
        catchup = name != "backfilled" or last_day == 4
        with DAG(name, schedule="@daily", start_date=first, end_date=last, catchup=catchup):
            EmptyOperator(task_id="step", depends_on_past=name == "daily")
    with DAG("resting", schedule=None):
        EmptyOperator(task_id="step")
"""
DAYS = [f"2024-01-0{day}T00:00:00+00:00" for day in (1, 2, 3)]
VARIABLES = {
    "region": "nörth",
    "limits": '{"rows": 5}',
    "api_key": "hidden by its name",
    "login": '{"password": "hidden inside"}',
    "python": "3.10",
}


@pytest.fixture(
    scope="module",
    params=[
        *ENGINES,
        pytest.param("airflow 2", marks=[pytest.mark.slow, pytest.mark.timeout(3600)]),
    ],
)
def source(request, tmp_path_factory):
    """Three days have run in each of three ways, and the oldest of four other runs has not."""
    folder, env = tmp_path_factory.mktemp("source"), {"LAST_DAY": "3"}
    with ExitStack() as stack:
        if is_2 := request.param == "airflow 2":
            engine = stack.enter_context(StockAirflow2(folder, DAGS, env))
        else:
            engine = stack.enter_context(running(request.param, folder, {"dags/d.py": DAGS}, env))
            replay.wait_for_dags(engine.api, ["daily", "backfilled", "by_hand", "resting"])

        def succeed(dag_id, date):
            run = {"logical_date": date, "dag_run_id": f"of_{date[:10]}"}
            engine.call("POST", f"/dags/{dag_id}/dagRuns", run)
            engine.call("PATCH", f"/dags/{dag_id}/dagRuns/of_{date[:10]}", {"state": "success"})

        def have_run(dag_id):
            runs = engine.call("GET", f"/dags/{dag_id}/dagRuns")["dag_runs"]
            return [run["state"] for run in runs] == ["success"] * 3

        engine.call("POST", "/pools", {"name": "db", "slots": 3, "include_deferred": True})
        for key, value in VARIABLES.items():
            engine.call("POST", "/variables", {"key": key, "value": value})
        later = {"logical_date": "2023-01-01T00:00:00Z", "dag_run_id": "later"}
        engine.call("POST", "/dags/resting/dagRuns", later)
        for date in DAYS:
            succeed("resting", date)
            succeed("by_hand", date)
        for dag_id in ("daily", "backfilled"):
            engine.call("PATCH", f"/dags/{dag_id}", {"is_paused": False})
        if is_2:
            engine.cli("dags", "backfill", "backfilled", "-s", DAYS[0], "-e", DAYS[-1], "-m")
        else:
            backfill = {"dag_id": "backfilled", "from_date": DAYS[0], "to_date": DAYS[-1]}
            engine.call("POST", "/backfills", backfill)
        replay.poll(lambda: have_run("daily") and have_run("backfilled"), 300, "runs")
        password = (stock_airflow if "airflow" in request.param else products).PASSWORD
        yield (str(engine.api.base_url), "-u", "admin"), {"AIRFLOW_PASSWORD": password}, is_2


def test_the_schedule_goes_on_where_the_source_stopped(source, product):
    arguments, env, is_2 = source
    commands = Commands(product)
    result = commands.attempt("import-airflow", *arguments, "--runs", 1, env=env)
    assert "4 DAGs (2 paused), 2 pools," in result.out, result.err
    assert "will not run them: resting later." in result.err
    assert "(0 new)" in commands("import-airflow", *arguments, "--runs", 1, env=env)
    copied = {row["key"]: row["val"] for row in commands.json("variables", "list", "--show-values")}
    assert copied.items() <= VARIABLES.items()
    assert copied.keys() >= ({"region", "limits", "python"} if is_2 else {"region", "limits"})
    if left_out := [key for key in VARIABLES if key not in copied]:
        assert f"left out: {', '.join(left_out)}." in result.err

    product.write("d.py", DAGS)
    intervals = {"AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS": str(is_2)}
    api = product.serve(env={"LAST_DAY": "4", **intervals}).api
    replay.wait_for_dags(api, ["by_hand"])
    replay.unpause(api, "by_hand")

    def days_run_here(dag_id):
        runs = replay.items(api, f"/dags/{dag_id}/dagRuns", "dag_runs", order_by="logical_date")
        return [(run["logical_date"][:10], run["state"]) for run in runs if run["queued_at"]]

    for dag_id in ("daily", "backfilled", "by_hand"):
        next_day = ("2024-01-04", "success")
        replay.poll(lambda d=dag_id, n=next_day: n in days_run_here(d), 120, "the next day's run")
        assert days_run_here(dag_id) == [next_day], dag_id
    assert replay.call(api, "GET", "/dags/resting")["is_paused"]
    pool = replay.call(api, "GET", "/pools/db")
    assert (pool["slots"], pool["include_deferred"]) == (3, True)


def test_a_dry_run_and_a_wrong_password_change_nothing(source, product):
    arguments, env, is_2 = source
    commands = Commands(product)
    assert "Would copy 4 DAGs" in commands("import-airflow", *arguments, "--dry-run", env=env)
    refusal = commands.refusal("import-airflow", *arguments, env={"AIRFLOW_PASSWORD": "wrong"})
    assert f"Airflow refused {'GET /api/v1/pools' if is_2 else 'POST /auth/token'}" in refusal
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
        said = product.cli("import-airflow", url, "-u", "admin", env={"AIRFLOW_PASSWORD": "pw"})
        server.shutdown()
    assert "1 DAG (0 paused), 1 pool, 2 Variables and 1 run (1 new)" in said.stdout
    assert "Set TURBOFAN_DIALECT=2" in said.stderr
    assert commands("variables", "get", "python").strip() == "3.10"
