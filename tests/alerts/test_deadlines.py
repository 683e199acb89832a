import pytest

from tests.support.waiting import wait_for

WHY = "load (scheduled): needs pool 'absent', which does not exist."


@pytest.fixture(scope="module")
def called(site):
    site.start("late", run_id="2021", conf={"region": "north"})
    wait_for(lambda: len(site.notes("late")) >= 4, what="the callbacks")
    return dict(site.notes("late"))


def test_each_kind_of_callback_is_called_once_and_the_run_goes_on(site, called):
    assert len(site.notes("late")) == 4
    assert set(called) == {"sync", "async", "sync notifier", "async notifier"}
    assert [run.state for run in site.service.runs("late")] == ["running"]


def test_the_context_has_the_run_and_says_why_it_is_late(site, called):
    run, deadline = called["sync"]["dag_run"], called["sync"]["deadline"]
    assert run.keys() == site.get("/api/v2/dags/late/dagRuns/2021").keys()
    assert (run["dag_run_id"], run["conf"]) == ("2021", {"region": "north"})
    assert deadline["name"] == "soon" and WHY in deadline["why"]
    assert deadline["why"] in site.product.cli("why", "late").stdout
    for notifier in ("sync notifier", "async notifier"):
        assert called[notifier] == f"2021 is late: {deadline['why']}"


def test_a_deadline_whose_time_cannot_be_found_is_a_failed_callback(site, called):
    path = "/api/turbofan/dags/late/dagRuns/2021/callbackFailures"
    (failure,) = wait_for(lambda: site.get(path)["callback_failures"])
    assert failure["name"] == "time of deadline broken" and "missing" in failure["error"]


def test_the_api_the_command_and_the_page_show_deadlines(site, called):
    alerts = site.get("/ui/dags/late/deadlineAlerts")["deadline_alerts"]
    assert [alert["interval"] for alert in alerts] == [1, None, 7200, 1, None, 86_400]
    listed = site.get("/ui/dags/~/dagRuns/~/deadlines")["deadlines"]
    assert [each["missed"] for each in listed] == [True] * 4 + [False]
    assert listed[1]["deadline_time"] == "2021-01-01T02:00:00Z"
    assert listed[1]["alert_id"] == alerts[2]["id"]
    missed = site.cli_json("dags", "list-deadlines", "late", "--missed")
    assert len(missed) == 4 and all(WHY in each["why"] for each in missed)
    page = site.visitor.get("/dags/late/runs/2021")
    assert "Missed the deadline soon" in page and "<dt>Deadline</dt>" in page
