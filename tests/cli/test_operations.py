"""The commands that look after DAGs, runs and tasks, beside a server and without one."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.commands import Commands
from tests.support.product import Product
from tests.support.waiting import wait_for
from turbofan.store.access.users import find_login, password_matches
from turbofan.store.queries.taskdata import XCOMS

DAGS = """
    import pathlib, time
    from datetime import datetime
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, task
    from airflow.timetables.interval import CronDataIntervalTimetable

    with DAG("etl", params={"marker": "."}, is_paused_upon_creation=False):

        @task
        def extract(params):
            print("first line")
            print("last line")
            return {"table": "orders"}

        load = BashOperator(task_id="load", bash_command="test -e {{ params.marker }}")
        extract() >> load >> EmptyOperator(task_id="report")

    with DAG("items", is_paused_upon_creation=False):

        @task
        def fetch(n, params):
            with open(f"{params['folder']}/calls", "a") as calls:
                print(n, file=calls)
            if n == 2 and not pathlib.Path(params["folder"], "mended").exists():
                raise OSError("item two is locked")

        fetch.stream(n=[1, 2, 3], max_failed_items=1) >> EmptyOperator(task_id="after")

    with DAG("stuck", is_paused_upon_creation=False):
        task(task_id="nap", pool="one")(lambda: time.sleep(600))()

    with DAG(
        "daily",
        schedule=CronDataIntervalTimetable("0 0 * * *", "UTC"),
        start_date=datetime(2024, 1, 1),
        end_date=datetime(2024, 1, 3),
        catchup=True,
        tags=["nightly"],
    ):
        EmptyOperator(task_id="only")
"""
BROKEN = "from airflow.sdk import DAG\nraise OSError('no such share')"


@pytest.fixture(scope="module")
def turbofan(shared_product):
    shared_product.write("dags.py", DAGS)
    shared_product.write("broken.py", BROKEN)
    shared_product.serve()
    turbofan = Commands(shared_product)
    wait_for(lambda: len(turbofan.json("dags", "list")) == 4)
    return turbofan


def states(turbofan, dag_id, run_id):
    rows = turbofan.json("tasks", "states-for-dag-run", dag_id, run_id)
    return {row["task_id"]: (row["state"], row["try_number"]) for row in rows}


def wait_for_run(turbofan, dag_id, run_id, state):
    wait_for(lambda: turbofan("dags", "state", dag_id, run_id).startswith(state))


def run_etl(turbofan, run_id, *options, marker=".", state="success"):
    conf = json.dumps({"marker": str(marker)})
    turbofan("dags", "trigger", "etl", "-r", run_id, "-c", conf, *options)
    wait_for_run(turbofan, "etl", run_id, state)


def test_dags_are_listed_in_each_format(turbofan):
    rows = turbofan.json("dags", "list", "--columns", "dag_id,is_paused,tags")
    assert rows[1] == {"dag_id": "etl", "is_paused": False, "tags": []}
    assert yaml.safe_load(turbofan("dags", "list", "-o", "yaml")) == turbofan.json("dags", "list")
    plain = turbofan("dags", "list", "--columns", "dag_id", "-o", "plain")
    assert plain.split() == ["dag_id", "daily", "etl", "items", "stuck"]
    assert "There is no column 'nope'" in turbofan.refusal("dags", "list", "--columns", "nope")
    assert turbofan.json("dags", "details", "daily")[0]["tags"] == ["nightly"]
    assert turbofan("tasks", "list", "etl").split() == ["extract", "load", "report"]
    assert '"extract" -> "load"' in turbofan("dags", "show", "etl")
    assert [row["kind"] for row in turbofan.json("workers", "list")] == ["server"]


def test_import_errors_make_the_exit_status_1(turbofan):
    result = wait_for(lambda: (r := turbofan.attempt("dags", "list-import-errors")).status and r)
    assert result.status == 1
    assert "broken.py:2" in result.out


@pytest.mark.parametrize(
    "arguments",
    ["dags details", "dags list-runs", "dags pause", "dags trigger", "tasks list", "why"],
)
def test_an_unknown_dag_is_named(turbofan, arguments):
    assert "'nope'" in turbofan.refusal(*arguments.split(), "nope")


def test_a_failed_task_is_cleared_only_with_consent(turbofan, tmp_path):
    marker = tmp_path / "marker"
    run_etl(turbofan, "mend", "-l", "2026-01-02", marker=marker, state="failed")
    assert turbofan("tasks", "state", "etl", "load", "2026-01-02") == "failed\n"
    marker.touch()
    clear = ("tasks", "clear", "etl", "-t", "^lo", "-d", "-s", "2026-01-02", "-e", "2026-01-02")

    assert "etl.report in mend (upstream_failed)" in turbofan.refusal(*clear)
    assert states(turbofan, "etl", "mend")["load"] == ("failed", 1)
    assert "Cleared 2 task instances" in turbofan(*clear, input="y\n")
    wait_for_run(turbofan, "etl", "mend", "success")
    tries = states(turbofan, "etl", "mend")
    assert (tries["extract"], tries["load"]) == (("success", 1), ("success", 2))
    assert "non-zero exit code" in turbofan("tasks", "logs", "etl", "load", "mend", "--try", 1)
    assert "non-zero exit code" not in turbofan("tasks", "logs", "etl", "load", "mend")


def test_marking_a_failed_task_lets_the_run_go_on(turbofan):
    run_etl(turbofan, "waive", marker="nowhere", state="failed")
    turbofan("tasks", "mark", "etl", "load", "waive", "success")
    wait_for_run(turbofan, "etl", "waive", "success")
    assert states(turbofan, "etl", "waive")["report"][0] == "success"


def test_following_a_log_ends_with_the_try(turbofan):
    turbofan("dags", "trigger", "etl", "-r", "follow")
    wait_for(lambda: states(turbofan, "etl", "follow"))
    lines = turbofan("tasks", "logs", "etl", "extract", "follow", "--follow", "--json").splitlines()
    events = [json.loads(line)["event"] for line in lines]
    assert events[0] == "Worker startup parse complete"
    assert "last line" in events
    tail = turbofan("tasks", "logs", "etl", "extract", "follow", "--tail", 2, "--json")
    assert len(tail.splitlines()) == 2


def test_only_the_failed_items_of_a_stream_are_retried(turbofan, tmp_path):
    turbofan("dags", "trigger", "items", "-r", "r", "-c", json.dumps({"folder": str(tmp_path)}))
    wait_for_run(turbofan, "items", "r", "success")
    [failed] = turbofan.json("tasks", "failed-items", "items", "fetch", "r")
    assert failed["item"] == 1
    assert "item two is locked" in failed["error"]

    (tmp_path / "mended").touch()
    assert "Cleared 2" in turbofan("tasks", "retry-failed-items", "items", "fetch", "r", "-y")
    wait_for_run(turbofan, "items", "r", "success")
    assert (tmp_path / "calls").read_text().split() == ["1", "2", "3", "2"]
    assert "no failed items" in turbofan.refusal(
        "tasks", "retry-failed-items", "items", "fetch", "r"
    )


def test_why_names_the_holder_of_a_slot_and_cancelling_frees_it(turbofan):
    turbofan("dags", "trigger", "stuck", "-r", "first")
    wait_for(lambda: [w["kind"] for w in turbofan.json("why", "stuck")] == ["pool_missing"])
    turbofan("pools", "set", "one", 1, "")
    wait_for(lambda: states(turbofan, "stuck", "first")["nap"][0] == "running")
    turbofan("dags", "trigger", "stuck", "-r", "second")

    [waiter] = turbofan.json("why", "stuck", "second", "nap")
    assert (waiter["kind"], waiter["pool"], waiter["position"]) == ("pool_full", "one", 1)
    assert [holder["run_id"] for holder in waiter["holders"]] == ["first"]
    assert f"nap (scheduled): {waiter['reason']}" in turbofan("why", "stuck")
    assert waiter["reason"] in turbofan("tasks", "failed-deps", "stuck", "nap", "second")
    [use] = turbofan.json("pools", "usage", "one")
    assert (use["occupied_slots"], use["waiting_tasks"]) == (1, 1)

    turbofan("dags", "cancel", "stuck", "first")
    wait_for(lambda: states(turbofan, "stuck", "second")["nap"][0] == "running")
    turbofan("dags", "mark", "stuck", "second", "failed")
    assert "already ended" in turbofan.refusal("dags", "cancel", "stuck", "second")
    assert turbofan("why", "stuck") == "Nothing is waiting.\n"


def test_db_clean_removes_old_runs_with_their_logs_and_keeps_what_is_needed(turbofan):
    product = turbofan.product
    for run_id in ("old1", "old2", "old3"):
        run_etl(turbofan, run_id)
    turbofan("dags", "unpause", "^dai", "--treat-dag-id-as-regex", "-y")
    wait_for(lambda: len(turbofan.json("dags", "list-runs", "daily", "--state", "success")) == 3)
    run_etl(turbofan, "new")
    [cutoff] = [r["start_date"] for r in turbofan.json("dags", "list-runs", "etl", "--limit", 1)]
    clean = ("db", "clean", "--clean-before-timestamp", cutoff, "--dag-ids", "etl,daily")
    logs = Path(product.home, "logs", "dag_id=etl")

    assert "daily: 2 runs" in turbofan(*clean, "--dry-run")
    assert "Nothing was changed" in turbofan.refusal(*clean)
    assert (logs / "run_id=old1").exists()
    turbofan(*clean, "--batch-size", 2, "--skip-archive", "-y")

    assert [run["run_id"] for run in turbofan.json("dags", "list-runs", "etl")] == ["new"]
    [last] = turbofan.json("dags", "list-runs", "daily")
    assert last["logical_date"] == "2024-01-03T00:00:00+00:00"
    wait_for(lambda: [folder.name for folder in logs.iterdir()] == ["run_id=new"])
    with product.database.read() as connection:
        assert {xcom.run_id for xcom in XCOMS.where(dag_id="etl").fetch(connection)} == {"new"}


def test_a_user_logs_in_until_the_password_is_reset(turbofan):
    def logs_in(password):
        with product.database.read() as connection:
            return password_matches(find_login(connection, "ada"), password)

    product = turbofan.product
    turbofan("users", "add", "ada", "--role", "operator", "--password-stdin", input="first\r\n")
    assert logs_in("first")
    assert "exists" in turbofan.refusal("users", "add", "ada")
    generated = turbofan("users", "reset-password", "ada").split()[-1]
    assert logs_in(generated)
    assert not logs_in("first")
    assert ("ada", "operator") in [
        (u["username"], u["role"]) for u in turbofan.json("users", "list")
    ]
    turbofan("users", "delete", "ada")
    assert not logs_in(generated)


def test_without_a_server_dags_are_parsed_planned_and_queued(tmp_path):
    with Product(tmp_path) as product:
        turbofan = Commands(product)
        product.write("dags.py", DAGS)
        assert "Found 4 DAGs" in product.cli("dags", "reserialize", "--dags", product.dags).stdout

        dates = turbofan("dags", "next-execution", "daily", "-n", 5, "--field", "run_after").split()
        assert dates == [f"2024-01-0{day}T00:00:00+00:00" for day in (2, 3, 4)]
        created = turbofan.json(
            *("backfill", "create", "--dag-id", "daily"),
            *("--from-date", "2024-01-02", "--to-date", "2024-01-03"),
        )
        assert [run["logical_date"][:10] for run in created] == ["2024-01-02", "2024-01-03"]
        turbofan("backfill", "cancel", created[0]["backfill_id"])
        (listed,) = turbofan.json("backfill", "list")
        assert (listed["state"], listed["runs"]) == ("cancelled", {"not_started": 2})
        assert listed["has_unlisted_runs"] is False
        assert turbofan.json("dags", "list-runs", "daily") == []

        queued = turbofan.attempt("dags", "trigger", "etl", "-r", "later")
        assert (queued.status, "No server is running" in queued.err) == (0, True)
        assert "no_worker" in [waiter["kind"] for waiter in turbofan.json("why", "etl", "later")]
        turbofan("dags", "delete", "daily", "-y")
        assert turbofan.json("dags", "list-runs", "daily") == []


def test_the_remedy_for_a_small_pool_keeps_its_other_settings(turbofan):
    turbofan("pools", "set", "described", 1, "The warehouse", "--include-deferred")
    [pool] = turbofan.json("pools", "set", "described", 4, "")
    assert (pool["description"], str(pool["slots"])) == ("The warehouse", "4")
    assert str(pool["include_deferred"]) == "True"
