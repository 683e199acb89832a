"""The patches that a test's process gets, beyond those of `bridge.patches.table`."""

import atexit
from typing import Any

from turbofan.bridge.patches import database
from turbofan.bridge.patches.airflow2 import dialect, imports
from turbofan.bridge.patches.hooks import Wrapper, patch
from turbofan.bridge.process import child, comms
from turbofan.bridge.sdk import PATHS
from turbofan.bridge.testing import dag_bag, dag_test, imported, jobs, mocks, single_tasks
from turbofan.bridge.testing.engine import ENGINE

_DAG = "airflow.sdk.definitions.dag:DAG"
_VARIABLES = "airflow.sdk.execution_time.context:VariableAccessor"
_DAG_BAG = "airflow.dag_processing.dagbag:DagBag"


def _by(function: Any) -> Wrapper:
    return lambda _: function


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


PATCHES: dict[str, Wrapper] = {
    f"{_DAG}.test": _by(dag_test.test),
    f"{_DAG}.add_task": dag_test.remembering_dag,
    _DAG: imports.with_methods(single_tasks.DagMethods),
    "airflow.sdk.bases.operator:BaseOperator.run": _by(single_tasks.run_task),
    "airflow.models.taskinstance:TaskInstance.__new__": single_tasks.making_instances,
    f"{_DAG_BAG}.collect_dags": _by(dag_bag.collect_dags),
    f"{_DAG_BAG}.process_file": _by(dag_bag.process_file),
    f"{_DAG_BAG}.get_dag": _by(dag_bag.get_dag),
    PATHS["run_task_and_map_outcome"]: jobs.noting_interruption,
    f"{_VARIABLES}.__getattr__": mocks.reading_the_model,
    f"{_VARIABLES}.get": mocks.reading_the_model,
    # Fixtures that were written for Airflow's database call these.
    "airflow.utils.db:initdb": _by(_nothing),
    "airflow.utils.db:upgradedb": _by(_nothing),
    "airflow.utils.db:resetdb": _by(lambda *args, **kwargs: ENGINE.reset()),
}


def apply() -> None:
    database.close()
    for path, wrapper in PATCHES.items():
        patch(path, wrapper)
    mocks.share_log()
    dialect.find_evidence = imported.evidence_of_caller
    child.guest_socket = ENGINE.connect
    comms.install()
    atexit.register(ENGINE.stop)
