"""Human-in-the-loop operators and their routes, and deadlines, behave as on Airflow."""

from pathlib import Path

import pytest

from tests.support.engines import ENGINES, running, states, values
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

FILES = {
    "dags/approvals.py": (Path(__file__).parents[1] / "alerts/project/approvals.py").read_text(),
    "config/pager.py": """
        from journal import note

        async def page(context):
            run, has_time = context["dag_run"], "deadline_time" in context["deadline"]
            note("paged", f"{run['dag_id']} {run['state']} {has_time}")
    """,
    "dags/late.py": """
        from datetime import timedelta

        from airflow.sdk import DAG, AsyncCallback, DeadlineAlert, DeadlineReference, task

        def alert(seconds):
            queued, page = DeadlineReference.DAGRUN_QUEUED_AT, AsyncCallback("pager.page")
            return DeadlineAlert(queued, timedelta(seconds=seconds), page, "n")

        with DAG("in_time", deadline=alert(3600)):
            task(task_id="works")(lambda: 1)()

        with DAG("broken", deadline=alert(60)):
            task(task_id="fails")(lambda: 1 / 0)()
    """,
}
FIELDS = {
    *("options", "subject", "body", "defaults", "multiple", "params", "assigned_users"),
    *("created_at", "responded_by_user", "responded_at", "chosen_options", "params_input"),
    *("response_received", "task_instance"),
}


@pytest.fixture(scope="module", params=ENGINES)
def engine(request, tmp_path_factory):
    with running(request.param, tmp_path_factory.mktemp("questions"), FILES) as engine:
        yield engine


def test_answers_defaults_and_timeouts_decide_the_run(engine):
    run = engine.trigger("approvals")

    def answer(task_id, *options, **given):
        path = f"/api/v2{run}/taskInstances/{task_id}/-1/hitlDetails"
        return engine.api.patch(path, json={"chosen_options": options, "params_input": given})

    def waiting():
        found = engine.call("GET", f"{run}/hitlDetails", state="awaiting_input")["hitl_details"]
        by_task = {each["task_instance"]["task_id"]: each for each in found}
        return {"approve", "choose", "enter", "branch"} <= by_task.keys() and by_task

    # Airflow fails a task that is answered before its scheduler has seen the task's process end.
    unanswered = f"{run}/taskInstances/unanswered"
    wait_for(lambda: engine.call("GET", unanswered)["state"] == "failed", 300)
    entry = wait_for(waiting, 300)["enter"]
    assert entry.keys() == FIELDS
    assert entry["params"]["word"] == {
        "value": "one",
        "description": None,
        "schema": {"type": "string"},
        "source": "task",
    }
    assert answer("approve", "Maybe").status_code == 400
    assert answer("approve", "Approve", "Reject").status_code == 400
    assert answer("ship", "Approve").status_code == 404
    reply = answer("approve", "Reject").json()
    assert reply.keys() == {"responded_by", "responded_at", "chosen_options", "params_input"}
    assert answer("approve", "Approve").status_code == 409
    answer("choose", "c", "a")
    answer("enter", "OK", count=2, word="two")
    answer("branch", "Go left")

    state, tasks = engine.finish(run)
    assert state == "failed"
    assert {name: state for name, state in states(tasks).items() if state != "success"} == {
        "ship": "skipped",
        "right": "skipped",
        "unanswered": "failed",
    }
    results = values(tasks)
    assert results["choose"]["chosen_options"] == ["c", "a"]
    assert results["enter"]["params_input"] == {"count": 2, "word": "two"}
    assert results["enter"]["responded_by_user"] == {"id": "admin", "name": "admin"}
    assert results["by_default"]["responded_by_user"] is None


def test_only_success_in_time_meets_a_deadline(engine):
    assert engine.run("in_time")[0] == "success"
    assert engine.run("broken")[0] == "failed"
    assert engine.notes("paged", at_least=1) == ["broken failed True"]
    (deadline,) = engine.api.get("/ui/dags/~/dagRuns/~/deadlines").json()["deadlines"]
    assert (deadline["dag_id"], deadline["missed"], deadline["alert_name"]) == ("broken", True, "n")
    (alert,) = engine.api.get("/ui/dags/broken/deadlineAlerts").json()["deadline_alerts"]
    assert (alert["id"], alert["interval"]) == (deadline["alert_id"], 60)
    assert alert["reference_type"] == "DagRunQueuedAtDeadline"
