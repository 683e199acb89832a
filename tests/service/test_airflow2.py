"""A folder from Airflow 2 under a server: its doubts, its catch-up and its SLAs."""

import json

import pytest
from aiosmtpd.controller import Controller
from playwright.sync_api import expect

from tests.support import replay
from tests.support.product import PASSWORD
from tests.support.waiting import free_port, wait_for
from tests.support.web import Visitor, chromium, serve_dags, tab

OLD = """
import json, os, time
from datetime import datetime, timedelta
from pathlib import Path
from airflow import DAG, Dataset
from airflow.decorators import task
from airflow.models import Variable
from airflow.operators.dummy import DummyOperator

START = datetime(2024, 1, 1)
REPORT = Path(os.environ["AIRFLOW_HOME"]).with_name("report")

with DAG("behind", start_date=START, end_date=datetime(2024, 1, 4)):
    DummyOperator(task_id="a")

with DAG("by_hand", schedule="@daily", start_date=START, catchup=False):
    task(task_id="day")(lambda ds, data_interval_end: [ds, data_interval_end.hour])()

def report(dag, task_list, blocking_task_list, slas, blocking_tis):
    late = [[each.task_id, each.execution_date.day] for each in slas]
    blocking = [ti.task_id for ti in blocking_tis]
    REPORT.write_text(json.dumps([dag.dag_id, task_list, late, blocking]))

with DAG("late", start_date=START, end_date=START, sla_miss_callback=report):
    @task(sla=timedelta(hours=1), email="ops@example.com")
    def slow():
        while not REPORT.exists():
            time.sleep(0.05)
    slow()

def page(context):
    ti = context["ti"]
    Variable.set("paged", [str(ti), ti.duration is not None], serialize_json=True)

with DAG("first", schedule=None, on_failure_callback=page):
    @task(outlets=[Dataset("s3://b/k")])
    def never_succeeded(**context):
        Variable.set("count", 5)
        context["ti"].get_template_context()
        names = ("start_date", "data_interval_end", "execution_date")
        nones = [context[f"prev_{name}_success"] is None for name in names]
        return [Variable.get("count"), *nones]

    echo = task(task_id="missing")(lambda text: text)
    never_succeeded() >> echo("{{ var.value.get('missing') }}")

with DAG("consumer", schedule=[Dataset("s3://b/k")]):
    @task
    def source(run_id, triggering_dataset_events):
        (event,) = triggering_dataset_events["s3://b/k"]
        other = triggering_dataset_events["s3://b/other"]
        return [run_id.split("__")[0], event.dataset.uri, event.source_dag_run.dag_id, other]
    source()
"""
EITHER = """
from datetime import datetime
from airflow import DAG
nightly = DAG("nightly", schedule="@daily", start_date=datetime(2024, 1, 1))
manual = DAG("manual", schedule=None)
"""
ADVICE = "Set TURBOFAN_DIALECT to 2 or 3"


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(envelope)
        return "250 OK"


@pytest.fixture(scope="module")
def mailbox(shared_product):
    controller = Controller(Mailbox(), hostname="127.0.0.1", port=free_port())
    smtp = {"HOST": "127.0.0.1", "PORT": str(controller.port), "STARTTLS": "False"}
    shared_product.env |= {f"AIRFLOW__SMTP__SMTP_{key}": value for key, value in smtp.items()}
    controller.start()
    yield controller.handler
    controller.stop()


@pytest.fixture(scope="module")
def server(shared_product, mailbox):
    shared_product.write("either.py", EITHER)
    return serve_dags(shared_product, OLD, "behind", "nightly")


def test_check_fails_until_the_dialect_in_doubt_is_set(shared_product, server):
    def check(**env):
        result = shared_product.cli("check", shared_product.dags, "-o", "json", env=env)
        report = json.loads(result.stdout)
        dialects = {dag["dag_id"]: dag["dialect"] for dag in report["dags"]}
        doubts = [each["dag_id"] for each in report["warnings"] if ADVICE in each["message"]]
        return result.returncode, doubts, dialects["behind"], dialects["nightly"]

    assert check() == (1, ["nightly"], 2, 3)
    assert check(TURBOFAN_DIALECT="2") == (0, [], 2, 2)
    refusal = shared_product.cli("check", shared_product.dags, env={"TURBOFAN_DIALECT": "two"})
    assert "must be 2 or 3, not 'two'" in refusal.stderr


def test_the_log_and_the_page_name_the_doubt(server):
    wait_for(lambda: "nightly: This DAG gets Airflow 3's dates" in server.output.read_text())
    pages = {
        name: Visitor.of(server).get(f"/dags/{name}") for name in ("nightly", "manual", "behind")
    }
    assert [ADVICE in page for page in pages.values()] == [True, False, False]
    assert "Airflow 3" in pages["manual"] and "Airflow 2" in pages["behind"]


def test_unpausing_says_how_many_runs_will_start_and_waits_for_a_yes(server):
    def runs():
        return replay.items(server.api, "/dags/behind/dagRuns", "dag_runs")

    assert "which catches up 4 runs" in Visitor.of(server).get("/dags/behind/trigger")
    with chromium() as browser, tab(browser, server) as page:
        page.request.post("/login", form={"username": "admin", "password": PASSWORD})
        page.goto("/dags/behind")
        page.get_by_role("switch").click()
        expect(page.get_by_role("dialog")).to_contain_text("This starts 4 runs")
        assert not runs()
        page.get_by_role("button", name="Unpause").click()
        expect(page.get_by_role("switch")).to_be_checked()
    wait_for(lambda: len(runs()) == 4)


def test_a_run_that_is_triggered_with_no_date_gets_todays(server):
    run = replay.trigger(server.api, "by_hand")
    (task,) = replay.outcome(server.api, run)["tasks"]
    assert task["return_value"] == [replay.call(server.api, "GET", run)["logical_date"][:10], 0]


def test_a_missed_sla_is_called_back_and_mailed_while_the_task_runs_on(
    shared_product, server, mailbox
):
    replay.unpause(server.api, "late")
    wait_for(lambda: mailbox)
    assert mailbox[0].rcpt_tos == ["ops@example.com"] and b"SLA miss" in mailbox[0].content
    report = json.loads((shared_product.folder / "report").read_text())
    assert report == ["late", "slow on 2024-01-01T00:00:00+00:00", [["slow", 1]], ["slow"]]
    run = replay.run_path("late", "scheduled__2024-01-01T00:00:00+00:00")
    assert replay.outcome(server.api, run)["state"] == "success"


def test_variables_dates_callbacks_and_datasets_keep_airflow_2s_meaning(server):
    def items(path, name):
        return replay.items(server.api, path, name)

    replay.unpause(server.api, "consumer")
    run = replay.trigger(server.api, "first")
    tasks = {task["task_id"]: task for task in replay.outcome(server.api, run)["tasks"]}
    assert tasks["never_succeeded"]["return_value"] == ["5", True, True, True]
    assert tasks["missing"]["state"] == "failed"

    (paged,) = wait_for(
        lambda: [v for v in items("/variables", "variables") if v["key"] == "paged"]
    )
    run_id = replay.call(server.api, "GET", run)["dag_run_id"]
    assert json.loads(paged["value"]) == [f"<TaskInstance: first.missing {run_id} [failed]>", True]

    (consumer,) = wait_for(lambda: items("/dags/consumer/dagRuns", "dag_runs"))
    path = replay.run_path("consumer", consumer["dag_run_id"])
    (source,) = replay.outcome(server.api, path)["tasks"]
    assert source["return_value"] == ["dataset_triggered", "s3://b/k", "first", []]
