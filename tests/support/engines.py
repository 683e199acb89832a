"""One project on either engine, so that the slow tests show that Airflow behaves as a test says."""

import textwrap
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import replay
from tests.support.product import Product
from tests.support.servers import Postgres
from tests.support.stock_airflow import StockAirflow
from tests.support.waiting import wait_for

_SLOW = [pytest.mark.slow, pytest.mark.timeout(900)]
ENGINES = [
    "turbofan",
    pytest.param("turbofan on postgresql", marks=_SLOW),
    pytest.param("airflow", marks=_SLOW),
]

JOURNAL_MODULE = """
    import os


    def note(subject, event):
        with open(os.path.join(os.environ["JOURNAL"], subject), "a") as file:
            file.write(f"{event}\\n")
"""


class Engine:
    """DAGs and plugins can call `journal.note(subject, event)` to tell a test what they saw."""

    def __init__(self, name, api, journal):
        self.name = name
        self.api = api
        self._journal = journal

    def call(self, method, path, body=None, **query):
        return replay.call(self.api, method, path, body, **query)

    def trigger(self, dag_id, logical_date=None, **fields):
        replay.wait_for_dags(self.api, [dag_id])
        return replay.trigger(self.api, dag_id, logical_date, **fields)

    def finish(self, run):
        """The state of a run once it has ended, and its tasks' outcomes by `id` or `id[index]`."""
        outcome = replay.outcome(self.api, run)
        return outcome["state"], {
            task["task_id"] + (f"[{task['map_index']}]" if task["map_index"] >= 0 else ""): task
            for task in outcome["tasks"]
        }

    def run(self, dag_id, logical_date=None, **fields):
        return self.finish(self.trigger(dag_id, logical_date, **fields))

    def runs(self, dag_id):
        return replay.items(self.api, f"/dags/{dag_id}/dagRuns", "dag_runs", order_by="id")

    def notes(self, subject, at_least=0):
        def read():
            file = self._journal / subject
            return file.read_text().splitlines() if file.exists() else []

        wait_for(lambda: len(read()) >= at_least, 120, f"{at_least} notes on {subject}")
        return read()


@contextmanager
def running(name, folder, files, env=None):
    """`files` are by their path in the Airflow home, such as `dags/etl.py` or `plugins/p.py`."""
    for path, text in {"config/journal.py": JOURNAL_MODULE, **files}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(textwrap.dedent(text))
    journal = folder / "journal"
    journal.mkdir()
    env = {"AIRFLOW_HOME": str(folder), "JOURNAL": str(journal), **(env or {})}
    with ExitStack() as stack:
        database_url = "" if name == "turbofan" else stack.enter_context(Postgres()).new_database()
        if name != "airflow":
            env["TURBOFAN_DATABASE_URL"] = database_url
            api = stack.enter_context(Product(folder)).serve(env=env).api
        else:
            env = {"AIRFLOW__CORE__PARALLELISM": "8", **env}
            api = stack.enter_context(StockAirflow(folder, database_url, env)).api
        yield Engine(name, api, journal)


def states(tasks):
    return {name: task["state"] for name, task in tasks.items()}


def values(tasks):
    return {name: task["return_value"] for name, task in tasks.items() if "return_value" in task}
