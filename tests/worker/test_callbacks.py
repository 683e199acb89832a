"""Hooks that no task process runs: those of a lost try, and those of a run."""

import pytest

from tests.support.worker import Bench
from turbofan.protocol.work import Finish

PLUGIN = """
from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

class Listener:
    @hookimpl
    def on_task_instance_failed(self, task_instance, error):
        print(f"heard of {task_instance.task_id}: {error}")

    @hookimpl
    def on_dag_run_failed(self, dag_run, msg):
        print(f"heard of run {dag_run.run_id}: {msg}")

def send(to, subject, html_content, **_):
    print(f"mail to {to}: {html_content}")

def edition():
    return "first edition"

class Plugin(AirflowPlugin):
    name = "ours"
    listeners = [Listener()]
    macros = [edition]
"""

DAG = """
    def says(word):
        return lambda context: print(word, context["ti"].task_id, context.get("exception"))

    def of_run(context):
        print("run", context["run_id"], context["reason"], "ti" in context)

    hooks = {"on_failure_callback": [lambda _: 1 / 0, says("failed")]}
    hooks["on_retry_callback"] = says("retry")
    mail = {"email": "ops@example.com", "email_on_retry": False}
    with DAG("d", on_failure_callback=of_run):
        task(task_id="t", **mail, **hooks)(lambda: print("task ran"))()
        task(task_id="mapped", **hooks)(lambda n: n).expand(n=[1])
        task(task_id="macro")(lambda text: text)("{{ macros.ours.edition() }}")
"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("callbacks")
    (folder / "airflow" / "plugins").mkdir(parents=True)
    (folder / "airflow" / "plugins" / "ours.py").write_text(PLUGIN)
    env = {
        "AIRFLOW__EMAIL__EMAIL_BACKEND": "ours.send",
        "AIRFLOW__CORE__TASK_SUCCESS_OVERTIME": "1",
    }
    with Bench(folder, env) as bench:
        yield bench


def test_a_lost_try_gets_its_callbacks_listeners_and_mail(bench):
    callback = bench.call_back(bench.dag(DAG), "t", "failed")

    assert "ZeroDivisionError" in callback.text
    assert "failed t the cause" in callback.text
    assert "heard of t: the cause" in callback.text
    assert "mail to ops@example.com" in callback.text
    assert "task ran" not in callback.text
    assert not callback.heard(Finish)


@pytest.mark.parametrize("task_id", ["t", "mapped"])
def test_a_lost_try_that_will_be_retried_gets_the_retry_callback(bench, task_id):
    text = bench.call_back(bench.dag(DAG), task_id, "up_for_retry").text

    assert f"retry {task_id} the cause" in text
    assert f"failed {task_id}" not in text
    assert "mail to" not in text


@pytest.mark.parametrize(("task_id", "has_task"), [("t", True), ("", False)])
def test_a_run_gets_its_callback_and_listeners(bench, task_id, has_task):
    run = bench.dag(DAG)
    text = bench.call_back(run, task_id, "failed", of_run=True).text

    assert f"run {run.id} the cause {has_task}" in text
    assert f"heard of run {run.id}: the cause" in text


def test_a_callback_that_hangs_does_not_keep_the_tasks_slot(bench):
    run = bench.dag("""
        with DAG("d"):
            task(task_id="t", on_success_callback=lambda _: time.sleep(600))(lambda: 1)()
    """)
    attempt = bench.do(run)

    assert attempt.value == 1
    assert "task_success_overtime" in attempt.text


def test_an_edited_plugin_is_seen_by_the_next_task(bench):
    run = bench.dag(DAG)
    assert bench.do(run, "macro").value == "first edition"
    (bench.folder / "airflow/plugins/ours.py").write_text(PLUGIN.replace("first", "later"))

    assert bench.do(run, "macro").value == "later edition"
