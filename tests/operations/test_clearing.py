"""Clearing and marking real DAGs, through the command line, the API and the web UI."""

import re

import pytest

from tests.support.commands import Commands
from tests.support.product import PASSWORD, Product
from tests.support.rest import Rest
from tests.support.waiting import wait_for
from tests.support.web import Visitor, serve_dags

DAGS = """
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskMarker
    from airflow.sdk import DAG, task

    with DAG("maker", is_paused_upon_creation=False):
        EmptyOperator(task_id="build") >> [
            ExternalTaskMarker(task_id="plain", external_dag_id="user", external_task_id="a"),
            ExternalTaskMarker(
                task_id="templated",
                external_dag_id="user",
                external_task_id="{{ 'b' }}",
                logical_date="{{ logical_date + macros.timedelta(days=1) }}",
            ),
            ExternalTaskMarker.partial(task_id="mapped", external_dag_id="user").expand(
                external_task_id=["c", "d"]
            ),
        ]
    with DAG("user", is_paused_upon_creation=False):
        a, *_ = (EmptyOperator(task_id=name) for name in "abcde")
        a >> EmptyOperator(task_id="after")
    with DAG("stateful", is_paused_upon_creation=False):
        @task
        def keep(task_state_store=None):
            task_state_store.set("job", 1)
            raise ValueError

        keep()
"""
GROWN = """
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("grown", is_paused_upon_creation=False):
        for name in {}:
            EmptyOperator(task_id=name)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Product(tmp_path_factory.mktemp("clearing")) as product:
        product.env["AIRFLOW__STATE_STORE__CLEAR_ON_SUCCESS"] = "True"
        product.write("grown.py", GROWN.format(["report"]))
        server = serve_dags(product, DAGS, "maker", "user", "stateful", "grown")
        yield product, Rest.log_in(server.url, "admin", PASSWORD), Visitor.of(server)


def test_every_face_previews_the_tasks_that_markers_name_in_another_dag(site):
    product, rest, ui = site
    for dag_id, run_id, day in (("maker", "r", 1), ("user", "same", 1), ("user", "next", 2)):
        rest.wait(rest.trigger(dag_id, run_id, logical_date=f"2024-01-0{day}T00:00:00Z"))
    named = {("same", "a"), ("same", "after"), ("next", "b"), ("same", "c"), ("same", "d")}

    def of_user(rows):
        return {(row["dag_run_id"], row["task_id"]) for row in rows if row["dag_id"] == "user"}

    body = {"task_ids": ["build"], "include_downstream": True, "only_failed": False}
    assert of_user(rest.post("dags/maker/clearTaskInstances", body)["task_instances"]) == named
    page = ui.get("/dags/maker/runs/r/clear?task=build&downstream=on")
    assert {pair[::-1] for pair in re.findall(r'data-key="(\w+) in user, (\w+)"', page)} == named
    command = ("tasks", "clear", "maker", "-t", "build", "-d")
    shown = Commands(product).refusal(*command).partition("In DAG user:")[2]
    assert {pair[::-1] for pair in re.findall(r"(\w+) in (\w+) \(success", shown)} == named

    assert "5 in user" in Commands(product)(*command, "--yes")
    for run_id in ("same", "next"):
        rest.wait(f"dags/user/dagRuns/{run_id}")
    rows = rest.get("dags/user/dagRuns/~/taskInstances")["task_instances"]
    assert of_user(row for row in rows if row["try_number"] == 2) == named


def test_every_face_previews_the_tasks_that_a_newer_version_adds(site):
    product, rest, ui = site
    run = rest.wait(rest.trigger("grown", "r"))
    product.write("grown.py", GROWN.format(["report", "mail"]))
    wait_for(lambda: "mail" in rest.column("dags/grown/tasks", "task_id"))

    def previewed(**options):
        body = {"task_ids": ["report"], "only_failed": False, **options}
        rows = rest.post("dags/grown/clearTaskInstances", body)["task_instances"]
        return {row["task_id"]: row["state"] for row in rows}

    assert previewed() == {"report": "success", "mail": None}
    assert previewed(run_on_latest_version=False) == {"report": "success"}
    assert "mail in r (a new task)" in Commands(product).refusal("tasks", "clear", "grown")
    form = "/dags/grown/runs/r/clear"
    stale = ui.post(form, task="report", previewed="on").text
    assert "the preview did not list" in stale and 'name="new_task" value="mail"' in stale
    assert rest.states(run) == {"report": "success"}
    ui.submit(form, task="report", previewed="on", new_task="mail")
    assert rest.states(rest.wait(run)) == {"report": "success", "mail": "success"}


@pytest.mark.parametrize(
    ("subject", "field"), [("/taskInstances/keep", "new_state"), ("", "state")]
)
def test_marking_a_success_honours_clear_on_success_and_keeps_the_times(site, subject, field):
    _, rest, _ = site
    run = rest.trigger("stateful", field)
    wait_for(lambda: rest.get(run)["state"] == "failed")
    task = f"{run}/taskInstances/keep"

    def times():
        return [(each["start_date"], each["end_date"]) for each in map(rest.get, (run, task))]

    real = times()
    assert rest.get(f"{task}/state-store")["total_entries"] == 1
    rest.patch(run + subject, {field: "success"})
    assert rest.get(f"{task}/state-store")["total_entries"] == 0
    assert (rest.get(run)["state"], times()) == ("success", real)
