"""A team's own backends, policies and plugins, and tasks that run in another Python."""

import json

import pytest

from tests.support import replay
from tests.support.engines import ENGINES, running, states, values

BACKENDS = """
    import json
    import os
    import uuid
    from pathlib import Path

    from airflow.sdk.bases.secrets_backend import BaseSecretsBackend
    from airflow.sdk.bases.xcom import BaseXCom


    class FolderXCom(BaseXCom):
        @staticmethod
        def serialize_value(value, **_):
            file = Path(os.environ["XCOM_FOLDER"], uuid.uuid4().hex)
            file.write_text(json.dumps(value))
            return file.name

        @staticmethod
        def deserialize_value(result):
            return json.loads(Path(os.environ["XCOM_FOLDER"], result.value).read_text())


    class Vault(BaseSecretsBackend):
        def __init__(self, **secrets):
            self.secrets = secrets

        def get_variable(self, key, team_name=None):
            return self.secrets.get(key)

        def get_conn_value(self, conn_id, team_name=None):
            return self.secrets.get(conn_id)
"""

POLICIES = """
    from airflow.exceptions import AirflowClusterPolicySkipDag, AirflowClusterPolicyViolation


    def dag_policy(dag):
        if "draft" in dag.tags:
            raise AirflowClusterPolicySkipDag("a draft")
        if "rogue" in dag.tags:
            raise AirflowClusterPolicyViolation("rogue DAGs are not allowed")


    def task_policy(task):
        if task.task_id == "second_chance":
            task.retries = 1
"""

PLUGIN = """
    from datetime import timedelta

    from airflow.plugins_manager import AirflowPlugin
    from airflow.timetables.base import DagRunInfo, DataInterval, Timetable


    def shout(text):
        return text.upper()


    class EveryFewDays(Timetable):
        def __init__(self, days):
            self.days = days

        def serialize(self):
            return {"days": self.days}

        @classmethod
        def deserialize(cls, data):
            return cls(data["days"])

        def infer_manual_data_interval(self, *, run_after):
            return DataInterval(run_after - timedelta(self.days), run_after)

        def next_dagrun_info(self, *, last_automated_data_interval, restriction):
            last = last_automated_data_interval
            start = last.end if last else restriction.earliest
            if start <= restriction.latest:
                return DagRunInfo.interval(start, start + timedelta(self.days))


    class Team(AirflowPlugin):
        name = "team"
        macros = [shout]
        timetables = [EveryFewDays]
"""

DAGS = """
    import sys
    from datetime import UTC, datetime, timedelta

    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, Connection, Variable, task
    from journal import note
    from team import EveryFewDays


    @task
    def report(subject, value):
        note(subject, list(value) if subject == "xcom" else value)


    with DAG("xcom", schedule=None):

        @task
        def numbers():
            return [1, 2]

        @task
        def double(x):
            return x * 2

        @task.branch
        def choose():
            return "taken"

        report("xcom", double.expand(x=numbers()))
        choose() >> [EmptyOperator(task_id=name) for name in ("taken", "other")]

    with DAG("mapped_gate", schedule=None):

        @task.short_circuit
        def gate(is_open):
            return is_open

        gate.expand(is_open=[True, False]) >> double.expand(x=[1, 2])

    with DAG("secrets", schedule=None):

        @task
        def look_up():
            found = [Variable.get("shadowed"), Variable.get("stored"), Connection.get("db").host]
            note("secrets", found)

        look_up()

    with DAG("policies", schedule=None):

        @task(retry_delay=timedelta(0))
        def second_chance(ti, task_state_store):
            task_state_store.set("tries", task_state_store.get("tries", 0) + 1)
            note("state", task_state_store.get("tries"))
            assert ti.try_number == 2

        second_chance()

    with DAG("macros", schedule=None):
        report("macros", "{{ macros.team.shout(dag.dag_id) }}")

    first, last = (datetime(2024, 1, day, tzinfo=UTC) for day in (1, 5))
    with DAG("timetable", schedule=EveryFewDays(3), catchup=True, start_date=first, end_date=last):
        EmptyOperator(task_id="nothing")

    with DAG("external", schedule=None):

        @task.external_python(python=sys.executable)
        def external(x):
            from airflow.sdk import Variable

            return [x, Variable.get("for_the_child")]

        report("external", external(1))

    with DAG("virtualenv", schedule=None):

        @task.virtualenv(system_site_packages=False, expect_airflow=False)
        def isolated(x):
            import importlib.util

            return [x, importlib.util.find_spec("airflow") is None]

        report("virtualenv", isolated(1))

    with DAG("draft", schedule=None, tags=["draft"]):
        EmptyOperator(task_id="nothing")
"""

ROGUE = """
    from airflow.sdk import DAG

    dag = DAG("rogue", schedule=None, tags=["rogue"])
"""


@pytest.fixture(scope="module", params=ENGINES)
def engine(request, tmp_path_factory):
    folder, xcoms = tmp_path_factory.mktemp("extensions"), tmp_path_factory.mktemp("xcoms")
    files = {
        "lib/backends.py": BACKENDS,
        "config/airflow_local_settings.py": POLICIES,
        "plugins/team.py": PLUGIN,
        "dags/extended.py": DAGS,
        "dags/rogue.py": ROGUE,
    }
    secrets = {"shadowed": "from the backend", "db": "postgres://db.invalid/orders"}
    env = {
        "PYTHONPATH": str(folder / "lib"),
        "PIP_NO_INDEX": "1",
        "XCOM_FOLDER": str(xcoms),
        "AIRFLOW__CORE__XCOM_BACKEND": "backends.FolderXCom",
        "AIRFLOW__SECRETS__BACKEND": "backends.Vault",
        "AIRFLOW__SECRETS__BACKEND_KWARGS": json.dumps(secrets),
        "AIRFLOW__STATE_STORE__CLEAR_ON_SUCCESS": "True",
        "AIRFLOW__STANDARD__VENV_INSTALL_METHOD": "pip",
    }
    with running(request.param, folder, files, env) as engine:
        engine.xcoms = xcoms
        yield engine


def test_a_custom_xcom_backend_holds_the_values_of_maps_and_branches(engine):
    state, tasks = engine.run("xcom")
    assert (state, engine.notes("xcom")) == ("success", ["[2, 4]"])
    assert (tasks["taken"]["state"], tasks["other"]["state"]) == ("success", "skipped")
    assert (engine.xcoms / values(tasks)["numbers"]).read_text() == "[1, 2]"


def test_a_mapped_gate_skips_its_index_whatever_the_xcom_backend(engine):
    if engine.name == "airflow":
        pytest.skip("In Airflow a mapped @task.short_circuit skips nothing")
    tasks = states(engine.run("mapped_gate")[1])
    assert (tasks["double[0]"], tasks["double[1]"]) == ("success", "skipped")


def test_a_secrets_backend_is_asked_before_the_store(engine):
    for key in ("shadowed", "stored"):
        engine.call("POST", "/variables", {"key": key, "value": "from the store"})
    engine.run("secrets")
    assert engine.notes("secrets") == [str(["from the backend", "from the store", "db.invalid"])]


@pytest.fixture(scope="module")
def second_chance(engine):
    return engine.trigger("policies")


def test_clear_on_success_keeps_task_state_only_until_the_task_succeeds(engine, second_chance):
    engine.finish(second_chance)
    assert engine.notes("state") == ["1", "2"]
    store = engine.call("GET", f"{second_chance}/taskInstances/second_chance/state-store")
    assert store["total_entries"] == 0


def test_cluster_policies_change_skip_and_refuse_dags(engine, second_chance):
    assert engine.finish(second_chance)[0] == "success"
    (error,) = replay.poll(
        lambda: engine.call("GET", "/importErrors")["import_errors"], 120, "the import error"
    )
    assert "rogue DAGs are not allowed" in error["stack_trace"]
    served = {dag["dag_id"] for dag in engine.call("GET", "/dags")["dags"]}
    assert not served & {"draft", "rogue"}


def test_a_plugin_adds_macros(engine):
    engine.run("macros")
    assert engine.notes("macros") == ["MACROS"]


def test_a_plugin_timetable_schedules_runs_and_dates_manual_ones(engine):
    engine.run("timetable", "2024-01-05T00:00:00Z", dag_run_id="by_hand")
    replay.poll(lambda: len(engine.runs("timetable")) == 3, 120, "the scheduled runs")
    intervals = [
        (run["run_type"], run["data_interval_start"][:10], run["data_interval_end"][:10])
        for run in engine.runs("timetable")
    ]
    assert sorted(intervals) == [
        ("manual", "2024-01-02", "2024-01-05"),
        ("scheduled", "2024-01-01", "2024-01-04"),
        ("scheduled", "2024-01-04", "2024-01-07"),
    ]


def test_tasks_run_in_an_external_python_and_can_ask_for_variables(engine):
    engine.call("POST", "/variables", {"key": "for_the_child", "value": "seen"})
    assert engine.run("external")[0] == "success"
    assert engine.notes("external") == [str([1, "seen"])]


@pytest.mark.slow
def test_tasks_run_in_a_new_virtualenv(engine):
    assert engine.run("virtualenv")[0] == "success"
    assert engine.notes("virtualenv") == [str([1, True])]
