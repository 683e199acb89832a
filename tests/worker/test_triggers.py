"""Deferred tasks, through the installed command."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.support.waiting import wait_for
from turbofan.store.secrets import connections, variables

TRIGGERS = """
    import asyncio, os, sys, time
    from asyncio import to_thread as on_thread
    from pathlib import Path

    import greenback
    from airflow.sdk import BaseHook, BaseOperator, Connection, Variable
    from airflow.triggers.base import (
        BaseTrigger, StartTriggerArgs, TaskFailedEvent, TaskSkippedEvent, TaskSuccessEvent,
        TriggerEvent,
    )

    EDITION = "first"

    def note(name):
        with Path(__file__).with_name(f"{name}.note").open("a") as file:
            print(os.getpid(), file=file)

    def is_noted(name):
        return Path(__file__).with_name(f"{name}.note").exists()

    class Scripted(BaseTrigger):
        def __init__(self, script, value=None):
            super().__init__()
            self.script, self.value = script, value

        def serialize(self):
            return "scripts.Scripted", {"script": self.script, "value": self.value}

        def run(self):
            note(f"{self.task_instance.task_id}-started")
            return getattr(self, self.script)()

        async def cleanup(self):
            note(f"{self.task_instance.task_id}-cleanup")

        async def on_kill(self):
            note(f"{self.task_instance.task_id}-on_kill")

        async def echo(self):
            from http import HTTPStatus

            yield TriggerEvent(self.value if isinstance(self.value, str) else {
                **self.value, "pair": (1, 2), "path": Path("/a"), "status": HTTPStatus.OK,
            })
            note(f"{self.task_instance.task_id}-after_yield")

        async def look_around(self):
            ti = self.task_instance
            connection = await BaseHook.aget_connection("api")
            self.log.info("logged %s", connection.password)
            print("printed", connection.password)
            yield TriggerEvent({
                "ti": [ti.dag_id, ti.task_id, ti.try_number, ti.map_index],
                "has_id": isinstance(self.trigger_id, int),
                "portal": greenback.has_portal(),
                "logins": [connection.login, Connection.get("api").login],
                "variables": [Variable.get("colour"), await on_thread(Variable.get, "colour")],
                "xcoms": [ti.xcom_pull("upstream"), await ti.axcom_pull("upstream")],
            })

        async def end(self):
            kinds = dict(success=TaskSuccessEvent, failed=TaskFailedEvent, skipped=TaskSkippedEvent)
            yield kinds[self.value](xcoms={"return_value": {"ended": self.value}})

        async def raises(self):
            raise ValueError(f"no luck with {Connection.get('api').password} {chr(0xDCE9)}")
            yield

        async def exits(self):
            sys.exit(3)
            yield

        async def silent(self):
            return
            yield

        async def unsendable(self):
            yield TriggerEvent(object())

        async def blocks(self):
            time.sleep(1.5)  # the blocking line
            yield TriggerEvent("done")

        async def dies(self):
            os._exit(9)
            yield

        async def hog(self):
            while not is_noted(self.value):
                time.sleep(0.05)
            yield TriggerEvent("done")

        async def idle(self):
            while not is_noted("go"):
                await asyncio.sleep(10)
            yield TriggerEvent(self.value)

        async def wait(self):
            while not is_noted(self.value):
                await asyncio.sleep(0.05)
            yield TriggerEvent(EDITION)

    class Defers(BaseOperator):
        def __init__(self, script, value=None, timeout=None, **kwargs):
            super().__init__(**kwargs)
            self.script, self.value, self.timeout = script, value, timeout

        def execute(self, context):
            trigger = Scripted(self.script, self.value)
            self.defer(trigger=trigger, method_name="resume", timeout=self.timeout)

        def resume(self, context, event):
            return event

    class StartsDeferred(BaseOperator):
        template_fields = ("value",)
        start_from_trigger = True

        def __init__(self, value, **kwargs):
            super().__init__(**kwargs)
            self.value = value
            self.start_trigger_args = StartTriggerArgs(
                "scripts.Scripted", "resume", {"script": "echo", "value": value}
            )

        def resume(self, context, event):
            return event
"""

DAG = """
    from datetime import date, timedelta
    from decimal import Decimal

    from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor
    from airflow.sdk import DAG, task
    from scripts import Defers, StartsDeferred

    with DAG("deferring", params={"size": 3, "shape": "round"}):
        @task
        def upstream():
            return 7

        upstream() >> Defers(script="look_around", task_id="look_around")
        typed = {"day": date(2026, 1, 2), "price": Decimal("1.50")}
        echo = Defers(script="echo", value=typed, task_id="echo")
        task(lambda event: repr(event), task_id="echoed")(echo.output)
        for state in ("success", "failed", "skipped"):
            Defers(script="end", value=state, task_id=f"ends_{state}")
        for script in ("raises", "exits", "silent", "unsendable", "blocks"):
            Defers(script=script, task_id=script)
        Defers(script="wait", value="never", timeout=timedelta(seconds=3), task_id="times_out")
        StartsDeferred(
            value="{{ ds }} {{ params.size }} {{ params.shape }} "
            "{{ var.value.colour }} {{ ti.task_id }}",
            task_id="templated",
        )
        TimeDeltaSensor(task_id="provider", delta=timedelta(seconds=1), deferrable=True)
"""
PASSWORD = "hunter2-of-the-api"


@pytest.fixture(scope="module")
def run(shared_product):
    database = shared_product.database
    with database.write() as connection:
        api = connections.Conn("api", "http", login="robot", password=PASSWORD)
        connections.put(connection, database.cipher, [api])
        variables.put(connection, database.cipher, [variables.Variable("colour", "teal")])
    shared_product.write("scripts.py", TRIGGERS)
    return shared_product.run(DAG, "--conf", '{"size": 5}')


def noted(product, name):
    """The pids of the processes that have made this note."""
    file = product.dags / f"{name}.note"
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def text(run, task_id):
    return json.dumps(run.log(task_id))


def test_a_trigger_knows_its_task_and_reads_the_store_in_every_style(run):
    assert run.value("look_around") == {
        "ti": ["deferring", "look_around", 1, -1],
        "has_id": True,
        "portal": True,
        "logins": ["robot", "robot"],
        "variables": ["teal", "teal"],
        "xcoms": [7, 7],
    }


def test_what_a_trigger_logs_and_prints_is_masked_and_in_its_own_log(run):
    events = [line["event"] for line in run.log("look_around")]
    resumed_at = len(events) - events[::-1].index("Worker startup parse complete")
    assert {"logged ***", "printed ***"} <= set(events[:resumed_at])
    assert "printed" not in text(run, "echo")


def test_arguments_and_events_keep_their_types_but_an_enum_gives_its_value_as_in_airflow(run):
    assert run.value("echoed") == (
        "{'day': datetime.date(2026, 1, 2), 'price': Decimal('1.50'), 'pair': (1, 2), "
        "'path': PosixPath('/a'), 'status': 200}"
    )


def test_a_providers_trigger_runs(run):
    assert run.task("provider")["state"] == "success"


def test_a_trigger_can_end_its_task_and_push_xcoms(run):
    states = ("success", "failed", "skipped")
    assert tuple(run.task(f"ends_{state}")["state"] for state in states) == states
    assert run.value("ends_success") == {"ended": "success"}


def test_a_task_that_starts_from_a_trigger_has_its_templates_rendered(run):
    day = run.document["run_id"].removeprefix("manual__")[:10]
    assert run.value("templated") == f"{day} 5 round teal templated"


@pytest.mark.parametrize(
    ("task_id", "cause"),
    [
        ("raises", "ValueError: no luck with ***"),
        ("exits", "SystemExit: 3"),
        ("silent", "ended without yielding a TriggerEvent"),
        ("unsendable", "cannot be sent"),
        ("times_out", "TaskDeferralTimeout"),
    ],
)
def test_a_trigger_that_goes_wrong_fails_its_own_task_with_the_cause(run, task_id, cause):
    assert run.task(task_id)["state"] == "failed"
    assert cause in text(run, task_id)
    assert PASSWORD not in text(run, task_id)


def test_cleanup_always_runs_and_on_kill_not_for_a_timeout(run, shared_product):
    for note in ("echo-after_yield", "echo-cleanup", "raises-cleanup", "times_out-cleanup"):
        assert len(noted(shared_product, note)) == 1, note
    assert not list(shared_product.dags.glob("*on_kill*"))


def test_triggers_share_one_process(run, shared_product):
    files = shared_product.dags.glob("*-started.note")
    assert len({file.read_text() for file in files}) == 1


def test_a_blocking_trigger_is_reported_with_its_line(run):
    line = 1 + next(n for n, code in enumerate(TRIGGERS.split("\n")) if "blocking line" in code)
    (warning,) = (e["event"] for e in run.log("blocks") if "blocked the event loop" in e["event"])
    assert "scripts.Scripted" in warning and f"scripts.py:{line}," in warning
    assert run.value("blocks") == "done"


def start_run(product, body):
    product.write("scripts.py", TRIGGERS)
    header = "from airflow.sdk import DAG, task\nfrom scripts import *\nwith DAG('waits'):\n"
    path = product.write("dag.py", header + "".join(f"    {line}\n" for line in body))
    return product.start("run", path, "--json", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def outcomes(process):
    tasks = json.loads(process.communicate(timeout=200)[0])["tasks"]
    return {task["task_id"]: task.get("return_value", task["state"]) for task in tasks}


def test_triggers_start_again_when_their_process_dies_and_new_ones_see_an_edit(product):
    process = start_run(
        product,
        [
            "Defers(script='wait', value='go', task_id='bystander')",
            "before = Defers(script='wait', value='edited', task_id='before')",
            "before >> Defers(script='wait', value='edited', task_id='after')",
        ],
    )
    (pid,) = wait_for(lambda: noted(product, "before-started"))
    wait_for(lambda: noted(product, "bystander-started"))
    psutil.Process(pid).kill()
    wait_for(lambda: len(noted(product, "before-started")) == 2)

    product.write("scripts.py", TRIGGERS.replace('"first"', '"second"'))
    (product.dags / "edited.note").touch()
    wait_for(lambda: noted(product, "after-cleanup"))
    (product.dags / "go.note").touch()
    assert outcomes(process) == {"before": "first", "after": "second", "bystander": "first"}


def test_a_trigger_that_kills_the_process_fails_alone(product):
    body = [f"Defers(script='wait', value='go', task_id='bystander{n}')" for n in range(3)]
    body += [
        "Defers(script='wait', value='armed', task_id='gate')"
        " >> Defers(script='dies', task_id='dies')"
    ]
    process = start_run(product, body)
    wait_for(lambda: all(noted(product, f"bystander{n}-started") for n in range(3)))
    (product.dags / "armed.note").touch()
    log = product.home / "logs"
    wait_for(lambda: any("It died each time" in f.read_text() for f in log.rglob("*.log")))
    (product.dags / "go.note").touch()
    assert outcomes(process) == {f"bystander{n}": "first" for n in range(3)} | {
        "gate": "first",
        "dies": "failed",
    }


def test_ctrl_c_calls_on_kill_and_leaves_no_process(product):
    process = start_run(product, ["Defers(script='wait', value='never', task_id='waits')"])
    (pid,) = wait_for(lambda: noted(product, "waits-started"))
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert noted(product, "waits-on_kill") == noted(product, "waits-cleanup") == [pid]
    assert not psutil.pid_exists(pid)


@pytest.mark.slow
def test_a_trigger_that_never_yields_the_loop_is_moved_away_from_the_others(product):
    process = start_run(
        product,
        [
            "Defers(script='wait', value='go', task_id='bystander')",
            "Defers(script='hog', value='hog-may-end', task_id='hog')",
        ],
    )
    wait_for(lambda: len(noted(product, "hog-started")) == 2, timeout=120)
    (product.dags / "go.note").touch()
    wait_for(lambda: noted(product, "bystander-cleanup"))
    (product.dags / "hog-may-end.note").touch()
    assert outcomes(process) == {"bystander": "first", "hog": "done"}


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_ten_thousand_deferred_tasks_hold_no_process(product):
    product.env["AIRFLOW__CORE__MAX_MAP_LENGTH"] = "10000"
    process = start_run(
        product,
        [
            "Defers.partial(task_id='many', script='idle',"
            " executor_config={'turbofan': {'reuse_process': True}})"
            ".expand(value=list(range(10_000)))"
        ],
    )
    wait_for(lambda: len(noted(product, "many-started")) == 10_000, timeout=1800)
    assert len(set(noted(product, "many-started"))) == 1
    below = psutil.Process(process.pid).children(recursive=True)
    assert len(below) < 30
    assert max(each.num_fds() for each in [psutil.Process(process.pid), *below]) < 300
    (product.dags / "go.note").touch()
    tasks = json.loads(process.communicate(timeout=1800)[0])["tasks"]
    assert [task["return_value"] for task in tasks] == list(range(10_000))
