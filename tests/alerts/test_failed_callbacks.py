"""E-mail arrives, and a callback that fails is shown wherever an operator looks."""

from contextlib import suppress

import psutil
import pytest

from tests.support.service import Service, is_alive
from tests.support.waiting import wait_for
from turbofan.store.runs import callbacks
from turbofan.store.runs.callback_failures import CALLBACK_FAILURES

EXPECTED = {
    (None, "callback", "on_failure_callback Pager"): "ConnectionError: *** was refused",
    (None, "callback", "on_failure_callback never_awaited"): "never awaited",
    ("mails", "callback", "on_failure_callback give_up"): "sys.exit(3)",
    (None, "listener", "on_dag_run_failed"): "OSError: 4 tasks by cli",
    ("raises", "callback", "on_failure_callback divide"): "ZeroDivisionError: division by zero",
    ("raises", "listener", "on_task_instance_failed"): "OSError: the collector is down",
    ("raises", "email", "email_on_failure"): "No such user",
    ("succeeds", "process", "callbacks"): "SIGKILL",
}


@pytest.fixture(scope="module")
def failures(site):
    site.start("unheard", run_id="night", triggered_by="cli")

    def found():
        listed = site.get("/api/turbofan/dags/unheard/dagRuns/night/callbackFailures")
        return listed["total_entries"] >= len(EXPECTED) and listed["callback_failures"]

    return wait_for(found, what="the failures")


def assert_all_named(failures):
    errors = {(each["task_id"], each["kind"], each["name"]): each["error"] for each in failures}
    assert errors.keys() == EXPECTED.keys()
    for key, part in EXPECTED.items():
        assert part in errors[key]


def test_email_goes_through_the_smtp_settings_without_a_connection(site, failures):
    (message,) = wait_for(lambda: site.mailbox.sent_to("ops@example.com"))
    assert b"the disk is full" in message.get_payload(0).get_payload(decode=True)
    assert len(wait_for(lambda: site.mailbox.sent_to("killed@example.com"))) == 1


def test_the_api_lists_each_failure_with_its_log(site, failures):
    assert_all_named(failures)
    (pager,) = (each for each in failures if "Pager" in each["name"])
    assert "calling <b>the pager</b>" in [line["event"] for line in pager["log"]]
    assert "hunter2" not in str(failures)
    everywhere = site.get("/api/turbofan/dags/~/dagRuns/~/callbackFailures", kind="email")
    assert everywhere["total_entries"] == 1


def test_the_command_lists_each_failure_with_its_log(site, failures):
    listed = site.cli_json("dags", "list-callback-failures", "unheard", "night", "--log")
    assert_all_named(listed)
    assert any("in divide" in line for each in listed for line in each["log"])


def test_the_runs_page_the_servers_log_and_the_metrics_show_them(site, failures):
    page, log = site.visitor.get("/dags/unheard/runs/night"), site.server.output.read_text()
    assert "8 callbacks failed" in page and "calling &lt;b&gt;the pager" in page
    for _, _, name in EXPECTED:
        assert name in page and f"The {name} failed in run night of unheard" in log
    metrics = site.server.api.get("/metrics").text
    assert 'turbofan_callback_failures_total{kind="listener"} 2.0' in metrics


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        pytest.param({}, None, marks=pytest.mark.slow),
        ({"AIRFLOW__SMTP__SMTP_STARTTLS": "True"}, "STARTTLS extension not supported"),
        pytest.param(
            {"AIRFLOW__SMTP__SMTP_HOST": "", "AIRFLOW__SMTP__SMTP_PORT": ""},
            "No mail server is set",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_check_says_when_email_cannot_be_sent(site, settings, said):
    text = site.product.cli("check", site.product.dags / "unheard.py", env=settings).stdout
    assert "1 DAG loaded" in text
    assert ("e-mail from unheard" in text) == bool(said) and (said or "") in text
    assert ("e-mail cannot be delivered" in text.splitlines()[-1]) == bool(said)


HELD = """
from pathlib import Path

FOLDER = Path(os.environ["FOLDER"])
if (FOLDER / "ran").exists():
    (FOLDER / "parsing").touch()
    hold("parse")


def page(context):
    with open(FOLDER / "paged", "a") as file:
        file.write("paged\\n")


with DAG("held", on_failure_callback=page):

    @task
    def fails():
        (FOLDER / "ran").touch()
        raise ValueError

    fails()
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["restart", "fail-over", "stop"])
def test_a_callback_that_has_not_begun_outlives_its_server(product, how):
    """The parse for the callback is held up until its server is gone."""
    product.env["FOLDER"] = str(product.folder)
    service = Service(product)
    first = product.serve()
    service.deploy("held", HELD)
    run_id = service.trigger("held")
    assert service.await_run("held", run_id) == "failed"
    wait_for((product.folder / "parsing").exists)
    second = product.serve() if how == "fail-over" else None
    if how == "stop":
        first.stop()
    else:
        server = psutil.Process(first.process.pid)
        processes = [server, *server.children(recursive=True)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: not any(is_alive(process.pid) for process in processes))
    assert not (product.folder / "paged").exists()
    service.release("parse")
    second = second or product.serve()

    def is_over():
        with product.database.read() as connection:
            return not callbacks.read_all(connection)

    wait_for(is_over, what="the callback to end")
    assert (product.folder / "paged").read_text() == "paged\n"
    assert service.fetch(CALLBACK_FAILURES) == []
