"""People answer from a page, the API, the command line and the terminal of `turbofan run`."""

import json
import os
import pty
import subprocess
import textwrap
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from tests.support import replay
from tests.support.product import COMMAND, PASSWORD
from tests.support.waiting import wait_for
from tests.support.web import chromium, tab

ASKERS = ("approve", "choose", "enter", "branch")


def start(site, run_id):
    site.start("approvals", run_id=run_id)
    for task_id in ASKERS:
        site.service.await_task("approvals", task_id, "awaiting_input", run_id)
    return f"/api/v2/dags/approvals/dagRuns/{run_id}"


def test_each_face_answers_and_the_run_follows_the_answers(site):
    run, page = start(site, "today"), "/dags/approvals/runs/today/tasks"
    listed = site.get("/api/v2/dags/~/dagRuns/~/hitlDetails", subject_search="ship")
    assert [each["subject"] for each in listed["hitl_details"]] == ["Ship today?"]
    reject = {"chosen_options": ["Reject"]}
    path = f"{run}/taskInstances/approve/-1/hitlDetails"
    assert site.server.api.patch(path, json=reject).json()["responded_by"]["name"] == "admin"
    assert site.server.api.patch(path, json=reject).status_code == 409
    assert site.get(f"{path}/tries/1")["chosen_options"] == ["Reject"]

    assert "How &lt;many&gt;?" in site.visitor.get("/required_actions")
    assert "Answer…" in site.visitor.get(f"{page}/enter")
    form = f"{page}/enter/required_actions"
    assert "<strong>them</strong>" in site.visitor.get(form)
    fields = site.visitor.fields(f"{form}?word=two&map_index=-1")
    refused = site.visitor.post(form, **fields | {"param.count": "0"})
    assert "less than the minimum" in refused.text
    site.visitor.submit(form, **fields | {"param.count": "2"})
    linked = f"{page}/branch/required_actions"
    site.visitor.submit(linked, **site.visitor.fields(f"{linked}?_options=['Go left']"))

    assert "choose" in [each["task_id"] for each in site.cli_json("tasks", "inbox", "approvals")]
    done = site.product.cli("tasks", "answer", "approvals", "choose", "today", "c", "a")
    assert done.returncode == 0, done.stderr

    tasks = replay.outcome(site.server.api, run.removeprefix("/api/v2"))["tasks"]
    unusual = {each["task_id"]: each["state"] for each in tasks if each["state"] != "success"}
    assert unusual == {"ship": "skipped", "right": "skipped", "unanswered": "failed"}
    results = {each["task_id"]: each.get("return_value") for each in tasks}
    assert results["enter"]["params_input"] == {"count": 2, "word": "two"}
    assert results["choose"]["chosen_options"] == ["c", "a"]
    assert results["by_default"]["chosen_options"] == ["Approve"]
    assert (
        site.get("/api/v2/eventLogs", event="answer_question", run_id="today")["total_entries"] == 4
    )
    assert "by default" in site.visitor.get("/required_actions?show=answered")


@pytest.mark.slow
def test_the_inbox_takes_an_answer_in_a_browser(site):
    start(site, "browsed")
    with chromium() as browser, tab(browser, site.server) as page:
        page.goto("/required_actions")
        page.fill("[name=username]", "admin")
        page.fill("[name=password]", PASSWORD)
        page.get_by_role("button", name="Sign in").click()
        row = page.get_by_role("row").filter(has_text="Ship browsed?")
        row.get_by_role("link", name="Answer").click()
        page.get_by_label("Approve").check()
        page.get_by_role("button", name="Answer").click()
        expect(row).to_have_count(0)
    site.service.await_task("approvals", "ship", "success", "browsed")


@pytest.mark.slow
def test_turbofan_run_asks_on_a_terminal(site):
    source = """
        from airflow.providers.standard.operators.hitl import HITLOperator
        from airflow.sdk import DAG

        with DAG("local"):
            HITLOperator(task_id="ask", subject="Which?", options=["a", "b"], params={"n": 1})
    """
    path = site.product.folder / "local.py"
    path.write_text(textwrap.dedent(source))
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    shown = bytearray()

    def shows(text):
        with suppress(OSError):
            shown.extend(os.read(ours, 65536))
        return text in shown

    command = [COMMAND, "run", path, "--json"]
    env = site.product.env | {"TERM": "xterm"}
    process = subprocess.Popen(
        command, env=env, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE
    )
    try:
        wait_for(lambda: shows(b"n [1]: "), what="the question")
        os.write(ours, b"5\n")
        wait_for(lambda: shows(b"2. b"), what="the options")
        os.write(ours, b"2\n")
        wait_for(lambda: shows(b"") and process.poll() is not None, what="the run to end")
    finally:
        process.terminate()
        output, _ = process.communicate()
        os.close(ours)
        os.close(theirs)
    result = json.loads(output)["tasks"][0]["return_value"]
    assert (result["chosen_options"], result["params_input"]) == (["b"], {"n": 5})
