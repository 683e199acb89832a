"""Lets Airflow 2.11 or Turbofan schedule a folder of dialect 2 DAGs, and reads what came of them.

Nothing is triggered from outside: each DAG has a schedule that ends, or another DAG starts it. A
DAG's outcome has its `runs`, each as in `tests.support.replay` with its type and dates, and the
lines that its callbacks wrote to a file of its name in `$CASE_NOTES`.

    python -m tests.conformance.airflow2_outcomes tests/conformance/airflow2/NAME.py ...

records the DAGs of these files on Airflow 2.11, in NAME.json. See `tests.support.stock_airflow2`.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import psycopg

from tests.support import replay, stock_airflow2
from tests.support.servers import Postgres

CASES = Path(__file__).parent / "airflow2"
UNPAUSED = {"AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False"}
CALLBACKS_S = 45
"""Airflow 2 runs a DAG's callbacks at a later parse, and records nowhere that one is due."""

_SETTINGS = {
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "600",
    "AIRFLOW__CORE__DAG_FILE_PROCESSOR_TIMEOUT": "900",
    "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
    "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__CORE__PARALLELISM": "6",
    "AIRFLOW__SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "7200",
    "AIRFLOW__SCHEDULER__PARSING_PROCESSES": "1",
    "AIRFLOW__SCHEDULER__SCHEDULE_AFTER_TASK_EXECUTION": "False",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "7200",
}
_IS_BUSY = """
    SELECT (SELECT count(*) FROM dag) < %s
        OR EXISTS (SELECT FROM dag WHERE next_dagrun_create_after < now())
        OR EXISTS (SELECT FROM dag_run WHERE state IN ('queued', 'running'))
        OR EXISTS (SELECT FROM task_instance WHERE state IN ('queued', 'running'))
        OR EXISTS (SELECT FROM dataset_dag_run_queue)
"""
_RUNS = """
    SELECT dag_id, run_id, run_type, state, execution_date, data_interval_start, data_interval_end
    FROM dag_run ORDER BY execution_date
"""
_TASKS = """
    SELECT t.task_id, t.map_index, t.state, t.try_number, x.value FROM task_instance t
    LEFT JOIN xcom x ON (x.dag_id, x.run_id, x.task_id, x.map_index, x.key)
        = (t.dag_id, t.run_id, t.task_id, t.map_index, 'return_value')
    WHERE t.dag_id = %s AND t.run_id = %s
"""
_RUN_TYPES = {"asset_triggered": "dataset_triggered", "operator_triggered": "manual"}


def on_airflow(files, dag_count, timeout):
    """The outcomes by DAG id. Airflow's own scheduler runs them, with no web server."""
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres:
        home, url = Path(scratch), postgres.new_database()
        for name in ("dags", "notes"):
            (home / name).mkdir()
        for file in files:
            shutil.copy(file, home / "dags")
        command = stock_airflow2.install(Path(os.environ.get("AIRFLOW2_VENV") or home / "venv"))
        env = {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "TURBOFAN"))}
        env |= _SETTINGS | UNPAUSED | {"AIRFLOW_HOME": scratch, "CASE_NOTES": str(home / "notes")}
        env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = url
        with (home / "output").open("w") as log, psycopg.connect(url, autocommit=True) as database:
            options = {"env": env, "cwd": home, "stdout": log, "stderr": log}
            for action in ("migrate", "create-default-connections"):
                group = "db" if action == "migrate" else "connections"
                subprocess.run([command, group, action], check=True, **options)
            # The log server cannot be bound to loopback.
            scheduler = subprocess.Popen(
                [command, "scheduler", "--skip-serve-logs"], process_group=0, **options
            )
            try:
                _wait_until_idle(scheduler, database, dag_count, timeout)
            finally:
                os.killpg(scheduler.pid, signal.SIGKILL)
                scheduler.wait()
            return _read(database, home / "notes")


def on_turbofan(api, expected, notes, timeout):
    """The outcomes of the DAGs in `expected`, once each has as many runs and notes as it says."""
    replay.wait_for_dags(api, list(expected), timeout)
    return {
        dag_id: _wait_for(api, dag_id, each, notes, timeout) for dag_id, each in expected.items()
    }


def as_text(outcomes):
    """With a line for each run's dates, each task and each note."""
    text = json.dumps(outcomes, sort_keys=True)
    return re.sub(r'("\w+": \{"notes"|\{"dates"|\{"map_index")', r"\n\1", text).replace(" \n", "\n")


def _wait_until_idle(scheduler, database, dag_count, timeout):
    began = busy_at = time.monotonic()
    while time.monotonic() - busy_at < CALLBACKS_S:
        assert scheduler.poll() is None, "Airflow's scheduler has ended"
        assert time.monotonic() - began < timeout, "Airflow has not finished in time"
        errors = database.execute("SELECT stacktrace FROM import_error").fetchall()
        assert not errors, errors
        if database.execute(_IS_BUSY, [dag_count]).fetchone()[0]:
            busy_at = time.monotonic()
        time.sleep(1)


def _read(database, notes):
    runs = defaultdict(list)
    for dag_id, run_id, run_type, state, *dates in database.execute(_RUNS).fetchall():
        tasks = []
        for *fields, value in sorted(database.execute(_TASKS, [dag_id, run_id]).fetchall()):
            task = dict(zip(("task_id", "map_index", "state", "try_number"), fields, strict=True))
            tasks.append(task if value is None else task | {"return_value": json.loads(value)})
        runs[dag_id].append(_run(run_type, dates, {"state": state, "tasks": tasks}))
    dag_ids = sorted(dag_id for (dag_id,) in database.execute("SELECT dag_id FROM dag"))
    return {dag_id: {"runs": runs[dag_id], "notes": _notes(notes, dag_id)} for dag_id in dag_ids}


def _wait_for(api, dag_id, expected, notes, timeout):
    def listed():
        return replay.items(api, f"/dags/{dag_id}/dagRuns", "dag_runs", order_by="logical_date")

    replay.poll(lambda: len(listed()) >= len(expected["runs"]), timeout, f"the runs of {dag_id}")
    runs = []
    for run in listed():
        names = ("logical_date", "data_interval_start", "data_interval_end")
        dates = [run[name] and datetime.fromisoformat(run[name]) for name in names]
        outcome = replay.outcome(api, replay.run_path(dag_id, run["dag_run_id"]), timeout)
        runs.append(_run(_RUN_TYPES.get(run["run_type"], run["run_type"]), dates, outcome))
    count = len(expected["notes"])
    replay.poll(lambda: len(_notes(notes, dag_id)) >= count, timeout, f"the notes of {dag_id}")
    return {"runs": runs, "notes": _notes(notes, dag_id)}


def _run(run_type, dates, outcome):
    """The cases' own dates are all before 2025. A later one comes from the clock."""
    shown = [
        date and (date.astimezone(UTC).isoformat() if date.year < 2025 else "recent")
        for date in dates
    ]
    return {"dates": shown, "run_type": run_type, **outcome}


def _notes(folder, dag_id):
    file = folder / dag_id
    return sorted(file.read_text().splitlines()) if file.exists() else []


def record(files):
    """The id of each DAG starts with the name of its file."""
    count = sum(len(re.findall(r"\bcase\(", file.read_text())) for file in files)
    outcomes = on_airflow([*files, CASES / "cases.py"], count, timeout=3600)
    for file in files:
        own = {dag_id: each for dag_id, each in outcomes.items() if dag_id.startswith(file.stem)}
        file.with_suffix(".json").write_text(as_text(own) + "\n")


if __name__ == "__main__":
    record([Path(argument) for argument in sys.argv[1:]])
