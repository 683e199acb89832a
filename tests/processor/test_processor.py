"""The processor inside a real server, seen through the REST API."""

import shutil
import zipfile
from datetime import UTC, datetime

import pytest

from tests.support.waiting import wait_for
from turbofan.scheduler.runs.schedules import PUNCTUAL

AHEAD = """
import pendulum
from airflow.plugins_manager import AirflowPlugin
from airflow.timetables.base import DagRunInfo, Timetable

class Ahead(Timetable):
    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        if last_automated_data_interval is None:
            return DagRunInfo.exact(pendulum.now("UTC").add(seconds=2))

class Plugin(AirflowPlugin):
    name = "ahead"
    timetables = [Ahead]
"""


def dag_file(dag_id, description="''", before=""):
    return (
        f"from airflow.sdk import DAG\n{before}\ndag = DAG({dag_id!r}, description={description})\n"
    )


class Served:
    def __init__(self, product, **env):
        self.product = product
        self.write = product.write
        self.server = product.serve(env=env)
        self.api = self.server.api

    def dags(self):
        return {dag["dag_id"]: dag for dag in self.api.get("/api/v2/dags").json()["dags"]}

    def errors(self):
        found = self.api.get("/api/v2/importErrors").json()["import_errors"]
        return {error["filename"]: error["stack_trace"] for error in found}

    def shows(self, dag_id, **fields):
        def matches():
            dag = self.dags().get(dag_id)
            return dag and fields.items() <= dag.items() and dag

        return wait_for(matches, what=f"{dag_id} to have {fields}")

    def loses(self, dag_id):
        wait_for(lambda: dag_id not in self.dags(), what=f"{dag_id} to go")

    def versions(self, dag_id):
        return self.api.get(f"/api/v2/dags/{dag_id}/dagVersions").json()["total_entries"]


@pytest.fixture(scope="module")
def served(shared_product):
    """Its timed pass never comes, so whatever it sees, it sees by watching."""
    return Served(
        shared_product,
        AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL="3600",
        AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="3600",
    )


def test_a_file_is_followed_from_new_through_edited_and_broken_to_deleted(served):
    path = served.write("team/new/life.py", dag_file("life", "'first'"))
    assert served.shows("life", description="first")["is_paused"]
    served.write("team/new/life.py", dag_file("life", "'second'"))
    served.shows("life", description="second")
    served.write("team/new/life.py", dag_file("life", "1 / 0"))
    assert "ZeroDivisionError" in wait_for(lambda: served.errors().get("team/new/life.py"))
    served.write("team/new/life.py", dag_file("life", "'third'"))
    served.shows("life", description="third")
    assert "team/new/life.py" not in served.errors()
    path.unlink()
    served.loses("life")


def test_an_edit_of_what_a_parse_read_is_seen(served, tmp_path):
    outside, flag = tmp_path / "name.txt", tmp_path / "flag"
    outside.write_text("a")
    served.write("lib/words.py", "WORD = 'x'")
    served.write("tenants/one.json", "{}")
    before = "import os; from lib.words import WORD; here = os.path.dirname(__file__)"
    parts = (
        f"WORD, open({str(outside)!r}).read(), str(os.path.exists({str(flag)!r})), "
        "str(len(os.listdir(here + '/tenants')))"
    )
    served.write("reads.py", dag_file("reads", f"' '.join([{parts}])", before))
    served.shows("reads", description="x a False 1")
    served.write("lib/words.py", "WORD = 'y'")
    served.shows("reads", description="y a False 1")
    outside.write_text("b")
    served.shows("reads", description="y b False 1")
    flag.touch()
    served.shows("reads", description="y b True 1")
    served.write("tenants/two.json", "{}")
    served.shows("reads", description="y b True 2")


def test_a_file_loads_once_its_missing_helper_arrives(served):
    served.write("needs.py", dag_file("needs", before="import arrives_late"))
    wait_for(lambda: "needs.py" in served.errors())
    served.write("arrives_late.py", "")
    served.shows("needs")


def test_a_plugin_edit_reaches_the_dags_that_use_it(served):
    plugins = served.product.folder / "airflow/plugins"
    plugins.mkdir(parents=True, exist_ok=True)
    (plugins / "shared_words.py").write_text("WORD = 'one'")
    served.write("plugged.py", dag_file("plugged", "WORD", "from shared_words import WORD"))
    served.shows("plugged", description="one")
    (plugins / "shared_words.py").write_text("WORD = 'two'")
    served.shows("plugged", description="two")


def test_the_ignore_file_and_zips_take_effect_at_once(served, tmp_path):
    with zipfile.ZipFile(tmp_path / "packed.zip", "w") as archive:
        archive.writestr("inside.py", dag_file("zipped"))
    shutil.move(tmp_path / "packed.zip", served.product.dags)
    served.shows("zipped")
    ignore = served.write(".airflowignore", "*.zip")
    served.loses("zipped")
    ignore.unlink()
    served.shows("zipped")


def test_files_that_hang_or_crash_hold_up_no_other(served):
    for number in range(3):
        served.write(f"hangs{number}.py", dag_file("h", before="import time; time.sleep(3600)"))
    served.write("crashes.py", dag_file("c", before="import os; os._exit(9)"))
    wait_for(lambda: "crashes.py" in served.errors())
    served.write("healthy.py", dag_file("healthy"))
    served.shows("healthy")
    for number in range(3):
        served.write(f"hangs{number}.py", dag_file(f"mended{number}"))
        served.shows(f"mended{number}")


@pytest.mark.parametrize("ending", ["deleted", "renamed"])
def test_a_duplicate_is_reported_and_takes_over_when_the_first_goes(served, ending):
    first = served.write(f"{ending}1.py", dag_file(ending, "'first'"))
    served.shows(ending)
    served.write(f"{ending}2.py", dag_file(ending, "'second'"))
    assert f"{ending}1.py" in wait_for(lambda: served.errors().get(f"{ending}2.py"))
    served.shows(ending, description="first")
    first.unlink() if ending == "deleted" else served.write(first.name, dag_file("other_id"))
    served.shows(ending, description="second")
    assert f"{ending}2.py" not in served.errors()


def test_saving_the_same_source_makes_no_version_though_its_start_date_moves(served):
    code = "import airflow, pendulum\nd = airflow.DAG('same', start_date=pendulum.now())"
    served.write("same.py", code)
    parsed_at = served.shows("same")["last_parsed_time"]
    served.write("same.py", code)
    wait_for(lambda: served.dags()["same"]["last_parsed_time"] != parsed_at)
    assert served.versions("same") == 1


def test_a_folder_that_is_replaced_is_still_watched(served):
    for word in ("one", "two", "three"):
        shutil.rmtree(served.product.dags / "redeployed", ignore_errors=True)
        served.write("redeployed/dag.py", dag_file("redeployed", repr(word)))
        served.shows("redeployed", description=word)


def test_a_scheduled_airflow_2_run_sees_its_neighbouring_dates(served):
    served.write(
        "monthly.py",
        """
        from datetime import datetime
        from airflow import DAG
        from airflow.operators.python_operator import PythonOperator

        with DAG(
            "monthly", schedule_interval="@monthly", catchup=True, is_paused_upon_creation=False,
            start_date=datetime(2024, 2, 1), end_date=datetime(2024, 2, 2),
        ):
            dates = lambda **context: [context[key] for key in ("prev_ds", "ds", "next_ds")]
            PythonOperator(task_id="t", python_callable=dates)
        """,
    )
    runs = "/api/v2/dags/monthly/dagRuns"
    (run,) = wait_for(lambda: served.api.get(f"{runs}?state=success").json().get("dag_runs"))
    entry = served.api.get(f"{runs}/{run['dag_run_id']}/taskInstances/t/xcomEntries/return_value")
    assert entry.json()["value"] == ["2024-01-01", "2024-02-01", "2024-03-01"]


def test_the_timed_pass_parses_only_what_cannot_be_watched(product, tmp_path):
    releases = [tmp_path / "release1", tmp_path / "release2"]
    product.dags.rename(releases[0])
    product.dags.symlink_to(releases[0])
    product.write("still.py", dag_file("still", "'1'"))
    product.write(
        "lookup.py", dag_file("lookup", "V.get('k', '')", "from airflow.sdk import Variable as V")
    )
    command = "subprocess.getoutput('echo $$')"
    product.write("command.py", dag_file("command", command, "import subprocess"))
    served = Served(product, AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL="1")
    parsed_at = served.shows("still")["last_parsed_time"]
    served.shows("lookup")
    first = served.shows("command")["description"]
    wait_for(lambda: served.dags()["command"]["description"] != first)
    served.api.post("/api/v2/variables", json={"key": "k", "value": "set"}).raise_for_status()
    served.shows("lookup", description="set")
    assert served.dags()["still"]["last_parsed_time"] == parsed_at

    releases[1].mkdir()
    (releases[1] / "still.py").write_text(dag_file("still", "'2'"))
    (tmp_path / "next").symlink_to(releases[1])
    (tmp_path / "next").replace(product.dags)
    served.shows("still", description="2")
    served.loses("command")


def test_a_run_that_had_to_wait_is_made_though_its_timetable_offers_only_future_ones(served):
    plugins = served.product.folder / "airflow/plugins"
    plugins.mkdir(parents=True, exist_ok=True)
    (plugins / "ahead.py").write_text(AHEAD)
    served.write(
        "ahead_dag.py",
        "from airflow import DAG\nimport ahead\nd = DAG('ahead', schedule=ahead.Ahead())",
    )
    due = wait_for(lambda: served.dags().get("ahead", {}).get("next_dagrun_run_after"))
    due = datetime.fromisoformat(due)
    wait_for(lambda: datetime.now(UTC) > due + PUNCTUAL)
    served.api.patch("/api/v2/dags/ahead", json={"is_paused": False}).raise_for_status()
    (run,) = wait_for(lambda: served.api.get("/api/v2/dags/ahead/dagRuns").json()["dag_runs"])
    assert datetime.fromisoformat(run["run_after"]) == due


def test_once_runs_once_and_continuous_runs_back_to_back(served):
    served.write(
        "special.py",
        """
        from airflow import DAG
        from airflow.operators.empty import EmptyOperator
        for name in ("once", "continuous"):
            with DAG(name, schedule=f"@{name}", max_active_runs=1, is_paused_upon_creation=False):
                EmptyOperator(task_id="t")
        """,
    )

    def runs(dag_id):
        query = {"state": "success", "order_by": "logical_date"}
        reply = served.api.get(f"/api/v2/dags/{dag_id}/dagRuns", params=query)
        return reply.json().get("dag_runs", [])

    wait_for(lambda: runs("once") and len(runs("continuous")) >= 4)
    served.api.patch("/api/v2/dags/continuous", json={"is_paused": True}).raise_for_status()
    _, _, earlier, later = runs("continuous")[:4]
    assert earlier["data_interval_end"] == later["data_interval_start"]
    assert len(runs("once")) == 1


@pytest.mark.slow
def test_an_airflow_that_cannot_be_imported_is_reported_and_tried_again(product):
    settings = product.folder / "airflow/config/airflow_local_settings.py"
    settings.parent.mkdir(parents=True)
    settings.write_text("raise OSError('no disk')")
    product.write("waits.py", dag_file("waits"))
    served = Served(product, AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL="1")
    wait_for(lambda: "ERROR Airflow cannot be imported" in served.server.output.read_text())
    settings.write_text("")
    served.shows("waits")
    assert "Traceback" not in served.server.output.read_text()


def test_a_text_that_holds_the_time_makes_no_new_version(served, tmp_path):
    (word := tmp_path / "word").write_text("first")
    now = "str(time.time())"
    served.write(
        "stamped.py",
        f"""
        import time
        from airflow.sdk import DAG, task
        tag = open({str(word)!r}).read()
        with DAG("stamped", description=tag, doc_md={now}, params={{"at": {now}}}):
            task(task_id="t", doc_md={now})(lambda: 1)()
        """,
    )
    served.shows("stamped", description="first")
    word.write_text("second")
    served.shows("stamped", description="second")

    assert served.versions("stamped") == 1


def test_a_run_takes_the_graph_of_its_own_parse_also_after_a_clear(served, tmp_path):
    """No watcher sees the table change, since native code reads it."""
    (tables := tmp_path / "tables.xml").write_text("<r><a/></r>")
    served.write(
        "tables.py",
        f"""
        from airflow.sdk import DAG, task
        from lxml import etree
        with DAG("tables", is_paused_upon_creation=False):
            for table in etree.parse({str(tables)!r}).getroot():
                task(task_id=table.tag)(lambda: 1)()
        """,
    )
    served.shows("tables")
    run = "/api/v2/dags/tables/dagRuns/r"

    def tries():
        wait_for(lambda: served.api.get(run).json()["state"] == "success")
        found = served.api.get(f"{run}/taskInstances").json()["task_instances"]
        return {each["task_id"]: (each["state"], each["try_number"]) for each in found}

    tables.write_text("<r><b/></r>")
    served.api.post(run.removesuffix("/r"), json={"dag_run_id": "r", "logical_date": None})
    assert tries() == {"a": ("removed", 0), "b": ("success", 1)}
    tables.write_text("<r><b/><c/></r>")
    served.api.post(f"{run}/clear", json={"dry_run": False}).raise_for_status()
    assert tries() == {"a": ("removed", 0), "b": ("success", 2), "c": ("success", 1)}
    tasks = served.api.get("/api/v2/dags/tables/tasks").json()["tasks"]
    assert [task["task_id"] for task in tasks] == ["b", "c"]
