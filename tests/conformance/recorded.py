"""The recorded cases: NAME.py is a DAG, and NAME.json is the outcome that Airflow 3.3.2 gave.

In `airflow_faults/` that outcome is wrong, and NAME.right.json is what Turbofan must give.

    python -m tests.conformance.recorded tests/conformance/cases/NAME.py ...

records cases on a stock Airflow.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support import replay
from tests.support.servers import Postgres
from tests.support.stock_airflow import StockAirflow

HERE = Path(__file__).parent
CASES = {file.stem: file for file in sorted(HERE.glob("cases/*.py"))}
FAULTS = {file.stem: file for file in sorted(HERE.glob("airflow_faults/*.py"))}
ALL = CASES | FAULTS


def expected(name):
    return json.loads(
        ALL[name].with_suffix(".right.json" if name in FAULTS else ".json").read_text()
    )


def install(dags_folder, names=ALL):
    for name in names:
        shutil.copy(ALL[name], dags_folder)


def run_all(api, **options):
    outcomes = replay.run_dags(api, list(ALL), at_once=16, **options)
    # This sensor returns True in place of deferring if it starts over 2 s late, on any engine.
    for task in outcomes["wait_deferrable_operators"]["tasks"]:
        if task["task_id"] == "delta" and task.get("return_value") is True:
            del task["return_value"]
    return outcomes


def record(files):
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        airflow = StockAirflow(Path(folder), postgres.new_database())
        for file in files:
            shutil.copy(file, airflow.dags)
        with airflow:
            outcomes = replay.run_dags(airflow.api, [file.stem for file in files])
    for file in files:
        file.with_suffix(".json").write_text(replay.as_text(outcomes[file.stem]))


if __name__ == "__main__":
    record([Path(argument) for argument in sys.argv[1:]])
