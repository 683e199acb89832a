"""Callbacks, notifiers, e-mail and listeners each fire once."""

from collections import Counter

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message

from tests.support.engines import ENGINES, running, states
from tests.support.waiting import free_port, wait_for

DAGS = """
    import os
    import signal
    import time
    from datetime import timedelta

    from airflow.sdk import DAG, BaseNotifier, BaseOperator, task
    from airflow.sdk.exceptions import AirflowSkipException
    from journal import note


    def callback(kind):
        return lambda context: note(context["dag"].dag_id, f"{context['ti'].task_id} {kind}")


    class Notifier(BaseNotifier):
        template_fields = ("text",)

        def __init__(self, text):
            super().__init__()
            self.text = text

        def notify(self, context):
            note(context["dag"].dag_id, self.text)


    def hooked(dag_id, **options):
        kinds = ("execute", "success", "retry", "skipped")
        return DAG(
            dag_id,
            schedule=None,
            on_success_callback=lambda context: note(dag_id, "run success"),
            on_failure_callback=lambda context: note(dag_id, f"run failure: {context['reason']}"),
            default_args={
                **{f"on_{kind}_callback": callback(kind) for kind in kinds},
                "on_failure_callback": [callback("failure"), Notifier("{{ ti.task_id }} notified")],
                "email": f"{dag_id}@example.com",
                "retries": 1,
                "retry_delay": timedelta(0),
            },
            **options,
        )


    @task
    def succeeds():
        pass


    with hooked("passing"):

        @task
        def skips():
            raise AirflowSkipException

        succeeds()
        skips()

    with hooked("failing"):

        @task
        def raises():
            raise ValueError("on purpose")

        raises() >> succeeds()

    with hooked("killed"):

        @task
        def dies():
            os.kill(os.getpid(), signal.SIGKILL)

        dies()


    class Endless(BaseOperator):
        def execute(self, context):
            time.sleep(600)

        def on_kill(self):
            note(self.dag_id, "on_kill")


    with DAG(
        "too_long",
        schedule=None,
        dagrun_timeout=timedelta(seconds=int(os.environ["RUN_TIMEOUT_S"])),
        on_failure_callback=lambda context: note("too_long", f"run failure: {context['reason']}"),
    ):
        Endless(task_id="endless") >> succeeds()

    with hooked("corrected"):
        succeeds()

    with DAG("marked", schedule=None, on_failure_callback=lambda _: note("marked", "run failure")):
        Endless(task_id="endless")
"""

LISTENER = """
    from airflow.listeners import hookimpl
    from airflow.plugins_manager import AirflowPlugin
    from journal import note


    class Listener:
        @hookimpl
        def on_task_instance_running(self, previous_state, task_instance):
            note(f"{task_instance.dag_id}.heard", f"{task_instance.task_id} running")

        @hookimpl
        def on_task_instance_success(self, previous_state, task_instance):
            note(f"{task_instance.dag_id}.heard", f"{task_instance.task_id} success")

        @hookimpl
        def on_task_instance_skipped(self, previous_state, task_instance):
            note(f"{task_instance.dag_id}.heard", f"{task_instance.task_id} skipped")

        @hookimpl
        def on_task_instance_failed(self, previous_state, task_instance, error):
            note(f"{task_instance.dag_id}.heard", f"{task_instance.task_id} failed")

        @hookimpl
        def on_dag_run_running(self, dag_run, msg):
            note(f"{dag_run.dag_id}.heard", "run running")

        @hookimpl
        def on_dag_run_success(self, dag_run, msg):
            note(f"{dag_run.dag_id}.heard", "run success")

        @hookimpl
        def on_dag_run_failed(self, dag_run, msg):
            note(f"{dag_run.dag_id}.heard", "run failed")


    class Listening(AirflowPlugin):
        name = "listening"
        listeners = [Listener()]
"""


class Mailbox(Message):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def handle_message(self, message):
        self.counts[message["To"]] += 1

    def count(self, dag_id, at_least=0):
        address = f"{dag_id}@example.com"
        wait_for(lambda: self.counts[address] >= at_least, what=f"e-mail to {address}")
        return self.counts[address]


@pytest.fixture(scope="module", params=ENGINES)
def project(request, tmp_path_factory):
    mailbox, port = Mailbox(), free_port()
    smtp = Controller(mailbox, hostname="127.0.0.1", port=port, ready_timeout=60)
    smtp.start()
    env = {
        # Long enough for the task to have started.
        "RUN_TIMEOUT_S": "45" if request.param == "airflow" else "12",
        "AIRFLOW__EMAIL__FROM_EMAIL": "engine@example.com",
        "AIRFLOW__SMTP__SMTP_HOST": "127.0.0.1",
        "AIRFLOW__SMTP__SMTP_PORT": str(port),
        "AIRFLOW__SMTP__SMTP_STARTTLS": "False",
        "AIRFLOW_CONN_SMTP_DEFAULT": f"smtp://127.0.0.1:{port}?disable_tls=true&disable_ssl=true",
    }
    files = {"dags/hooks.py": DAGS, "plugins/listening.py": LISTENER}
    try:
        with running(request.param, tmp_path_factory.mktemp("hooks"), files, env) as engine:
            dag_ids = ("too_long", "passing", "failing", "killed")
            runs = {dag_id: engine.trigger(dag_id) for dag_id in dag_ids}
            # The slowest run ends long after the others, so a second call would be seen.
            yield engine, mailbox, {dag_id: engine.finish(run) for dag_id, run in runs.items()}
    finally:
        smtp.stop()


def assert_noted(engine, subject, expected):
    assert Counter(engine.notes(subject, at_least=sum(expected.values()))) == expected


def failed_twice(task_id):
    """What the callbacks and the listener note of a run whose one task failed both its tries."""
    callbacks = {
        f"{task_id} execute": 2,
        f"{task_id} retry": 1,
        f"{task_id} failure": 1,
        f"{task_id} notified": 1,
        "run failure: task_failure": 1,
    }
    heard = {"run running": 1, f"{task_id} running": 2, f"{task_id} failed": 2, "run failed": 1}
    return callbacks, heard


def test_success_and_skip_are_each_reported_once(project):
    engine, mailbox, _ = project
    events = ("succeeds execute", "succeeds success", "skips execute", "skips skipped")
    assert_noted(engine, "passing", dict.fromkeys((*events, "run success"), 1))
    heard = [event.replace("execute", "running") for event in events]
    assert_noted(engine, "passing.heard", dict.fromkeys((*heard, "run running", "run success"), 1))
    assert mailbox.count("passing") == 0


def test_each_failed_try_is_reported_once(project):
    engine, mailbox, _ = project
    callbacks, heard = failed_twice("raises")
    assert_noted(engine, "failing", callbacks)
    assert_noted(engine, "failing.heard", heard)
    assert mailbox.count("failing", at_least=2) == 2


def test_a_killed_task_is_reported_like_one_that_raised(project):
    engine, mailbox, outcomes = project
    assert outcomes["killed"][1]["dies"]["try_number"] == 2
    if engine.name == "airflow":
        pytest.skip("Airflow tells no callback or listener when the last try was killed")
    callbacks, heard = failed_twice("dies")
    assert_noted(engine, "killed", callbacks)
    assert_noted(engine, "killed.heard", heard)
    assert mailbox.count("killed", at_least=2) == 2


def test_dagrun_timeout_fails_the_run_and_calls_on_kill(project):
    engine, _, outcomes = project
    state, tasks = outcomes["too_long"]
    assert (state, states(tasks)) == ("failed", {"endless": "skipped", "succeeds": "skipped"})
    assert_noted(engine, "too_long", {"on_kill": 1, "run failure: timed_out": 1})


def test_a_run_that_is_marked_by_hand_tells_its_listeners_and_not_its_callback(project):
    engine, _, _ = project
    run = engine.trigger("marked")
    engine.notes("marked.heard", at_least=2)
    engine.call("PATCH", run, {"state": "failed"})
    wait_for(lambda: "run failed" in engine.notes("marked.heard"), 120, "the listener")
    assert "run failure" not in engine.notes("marked")


def test_a_task_that_is_marked_by_hand_tells_its_listeners_and_no_callback(project):
    engine, mailbox, _ = project
    run = engine.trigger("corrected")
    engine.finish(run)

    def of_task(subject):
        return [note for note in engine.notes(subject) if note.startswith("succeeds")]

    heard = ["succeeds running", "succeeds success"]
    wait_for(lambda: of_task("corrected.heard") == heard, 120, "the listener")
    for state in ("failed", "skipped", "success"):
        engine.call("PATCH", f"{run}/taskInstances/succeeds", {"new_state": state})
        heard.append(f"succeeds {state}")
        wait_for(lambda: of_task("corrected.heard") == heard, 120, "the listener")
    assert of_task("corrected") == ["succeeds execute", "succeeds success"]
    assert mailbox.count("corrected") == 0
