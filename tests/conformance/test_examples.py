"""Airflow's own example DAGs end as they did on Airflow 3.3.2."""

import json
import shutil
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import replay

pytestmark = pytest.mark.timeout(600)

PACKAGES = Path(find_spec("airflow").origin).parent.parent
RECORDED = json.loads(Path(__file__).with_name("examples.json").read_text())
REFUSED_FILES = {"example_asset_partition.py": "partition", "example_asset_allow_teams.py": "team"}
RUNNABLE = [name for name, it in RECORDED.items() if Path(it["file"]).name not in REFUSED_FILES]
PLUGINS = ("workday.py", "decreasing_priority_weight_strategy.py")

# One of these sleeps for an hour at a weekend, and the other for 30 s after its logical date.
PAST_WEEKDAY = dict.fromkeys(
    ("example_bash_decorator", "example_time_delta_sensor_async"), "2025-01-08T00:00:00Z"
)

# The sensor in `example_external_task` would look again only after a minute.
POLICY = """
def task_policy(task):
    if task.task_type == "ExternalTaskSensor":
        task.poke_interval = 1
"""


@pytest.fixture(scope="module")
def api(shared_product):
    for file in {example["file"] for example in RECORDED.values()}:
        shutil.copy(PACKAGES / file, shared_product.dags)
    shutil.copytree(PACKAGES / "airflow/example_dags/sql", shared_product.dags / "sql")
    plugins = shared_product.folder / "airflow/plugins"
    plugins.mkdir(parents=True)
    for name in PLUGINS:
        module = f"airflow.example_dags.plugins.{Path(name).stem}"
        (plugins / name).write_text(f"from {module} import *")
    (plugins.parent / "config").mkdir()
    (plugins.parent / "config/airflow_local_settings.py").write_text(POLICY)
    env = {
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
        "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False",
    }
    return shared_product.serve(env=env).api


@pytest.fixture(scope="module")
def runs(api):
    replay.wait_for_dags(api, RUNNABLE)
    replay.unpause(api, *RUNNABLE)
    return {
        name: replay.trigger(api, name, PAST_WEEKDAY.get(name, datetime.now(UTC).isoformat()))
        # This one's timetable imports pandas, and must not wait for a core behind all the tasks.
        for name in sorted(RUNNABLE, key=lambda name: name != "example_workday_timetable")
    }


@pytest.mark.parametrize("name", RUNNABLE)
def test_an_example_ends_as_on_airflow(api, runs, name):
    outcome = replay.outcome(api, runs[name], timeout=400, values=False)
    tasks = [[task["task_id"], task["map_index"], task["state"]] for task in outcome["tasks"]]
    assert (outcome["state"], tasks) == (RECORDED[name]["state"], RECORDED[name]["tasks"])


def test_without_use_job_schedule_neither_time_nor_assets_make_runs(api, runs):
    replay.outcome(api, runs["asset_produces_1"], timeout=400, values=False)
    every = replay.items(api, "/dags/~/dagRuns", "dag_runs")
    assert {run["run_type"] for run in every} <= {"manual", "operator_triggered"}


@pytest.mark.parametrize(("file", "feature"), REFUSED_FILES.items())
def test_an_example_of_a_missing_feature_is_refused_by_name(api, file, feature):
    def error():
        errors = replay.items(api, "/importErrors", "import_errors")
        return next((each for each in errors if each["filename"].endswith(file)), None)

    assert feature in replay.poll(error, 120, "the import error")["stack_trace"].replace(file, "")
