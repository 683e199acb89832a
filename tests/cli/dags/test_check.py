import json
from datetime import UTC, datetime

import pytest

FILES = {
    "good.py": """
        from datetime import datetime
        from airflow import DAG
        from airflow.operators.empty import EmptyOperator
        from airflow.settings import DAGS_FOLDER
        from airflow.timetables.interval import CronDataIntervalTimetable
        assert __file__ == f"{DAGS_FOLDER}/good.py"
        START = datetime(2024, 1, 1)
        with DAG("behind", schedule="@daily", start_date=START, catchup=True):
            EmptyOperator(task_id="a", pool="db", pool_slots=3, executor_config={"turbofan": {}})
            EmptyOperator(task_id="b", pool="api", sla=START - START)
            EmptyOperator(task_id="c", pool="new pool", executor_config={"pod_override": 1})
        ended = DAG(
            "ended", schedule=CronDataIntervalTimetable("@daily", "UTC"), start_date=START,
            end_date=datetime(2024, 1, 10), catchup=True,
        )
        latest = DAG("latest", schedule="@daily", start_date=START)
        once = DAG("once", schedule="@once", start_date=START, catchup=True)
        future = DAG("future", schedule="@daily", start_date=datetime(2999, 1, 1), catchup=True)
    """,
    "slow.py": "import time\nfrom airflow import DAG\ntime.sleep(0.4)\nd = DAG('slow')",
    "twin.py": "from airflow import DAG\nd = DAG('latest')",
    "sub/broken.py": "from airflow import DAG\nimport airflow.providers.zendesk.hooks",
    "ignored.py": "from airflow import DAG\n1 / 0",
    ".airflowignore": "ignored.py",
}
CONFIG = """
[core]
executor = KubernetesExecutor
[logging]
remote_logging = True
remote_base_log_folder = cloudwatch://logs
[traces]
otel_on = False
"""


@pytest.fixture(scope="module")
def team(shared_product):
    for name, text in FILES.items():
        shared_product.write(name, text)
    config = shared_product.folder / "airflow/airflow.cfg"
    config.parent.mkdir()
    config.write_text(CONFIG)
    for name, slots in ("db", 2), ("api", 5):
        assert shared_product.cli("pools", "set", name, slots, "").returncode == 0
    return shared_product


def test_the_document_tells_what_runs_and_what_stops_the_rest(team):
    before = datetime.now(UTC)
    result = team.cli("check", team.dags, "-o", "json")
    report = json.loads(result.stdout)
    assert result.returncode == 1 and not report["ok"]

    due = {dag["dag_id"]: dag["runs_due"] for dag in report["dags"]}
    days = {
        (now - datetime(2024, 1, 1, tzinfo=UTC)).days + 1 for now in (before, datetime.now(UTC))
    }
    assert due.pop("behind") in days
    assert due == {"ended": 10, "latest": 1, "once": 1, "future": 0, "slow": 0}

    broken, twin = report["problems"]
    assert (broken["file"], broken["line"]) == ("sub/broken.py", 2)
    assert twin["file"] == "twin.py" and "also defined in good.py" in twin["message"]
    assert {pool["name"]: pool["remedy"] for pool in report["pools"]} == {
        "api": None,
        "db": 'turbofan pools set db 3 ""',
        "new pool": "turbofan pools set 'new pool' 1 \"\"",
    }
    unsupported = {entry["name"] for entry in report["unsupported"]}
    assert unsupported == {
        "[core] executor",
        "[logging] remote_logging",
        "SLAs in behind",
        "executor_config['pod_override'] in behind",
    }
    slow = next(file for file in report["files"] if file["file"] == "slow.py")
    assert slow["parse_ms"] >= 400 and "slow.py:3" in " ".join(slow["slowest"])


def test_the_text_gives_the_remedies(team):
    result = team.cli("check", "dags")
    for words in (
        "sub/broken.py:2\n",
        "pip install apache-airflow-providers-zendesk",
        "turbofan pools set db 3",
        "behind would start every run due since 2024-01-01",
        "time.sleep(0.4)",
        "6 DAGs loaded from 4 files, 2 problems, 2 pools to create or enlarge.",
    ):
        assert words in result.stdout
    assert "Traceback" not in result.stderr


def test_a_sound_file_passes(team):
    result = team.cli("check", team.dags / "twin.py")
    assert result.returncode == 0 and "1 DAG loaded from 1 file." in result.stdout


def test_a_missing_path_is_refused(team):
    result = team.cli("check", "nowhere")
    assert result.returncode == 2 and "no file or folder nowhere" in result.stderr
