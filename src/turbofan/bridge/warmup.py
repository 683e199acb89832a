"""Imports Airflow, and does once what each task would otherwise do for itself."""

import atexit
import gc
import importlib
import os
import sys
import uuid
from contextlib import suppress
from typing import Any

from turbofan import clock
from turbofan.bridge import child, origins, patches, randomness

# In Airflow this marks a process that must set up no database engine.
_WITHOUT_DATABASE = "_AIRFLOW__REEXECUTED_PROCESS"

_COMMON_MODULES = (
    "airflow.providers.standard.decorators.python",
    "airflow.providers.standard.operators.bash",
    "airflow.providers.standard.operators.empty",
    "airflow.sdk.execution_time.timeout",
    "airflow.sdk.execution_time.lazy_sequence",
    "airflow.sdk.execution_time.task_mapping",
    "airflow.sdk.execution_time.macros",
    "airflow.secrets.environment_variables",
    "turbofan.bridge.host",
)


def load_airflow() -> None:
    # Collecting would only cost time here, and leave holes for each fork to fill and so to copy.
    gc.disable()
    sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    randomness.track()
    os.environ[_WITHOUT_DATABASE] = "1"
    importlib.import_module("airflow")
    del os.environ[_WITHOUT_DATABASE]
    _connect_sdk()
    patches.apply()
    for module in _COMMON_MODULES:
        importlib.import_module(module)
    _import_installed_plugins()
    _rehearse()

    from turbofan.bridge.comms import COMMS, install

    install()
    COMMS.share_masks()
    COMMS.close()
    # A folder of the user's that is missing now may exist by the time of a parse.
    for path in [path for path in sys.path_importer_cache if origins.is_users(path + os.sep)]:
        del sys.path_importer_cache[path]
    atexit._clear()
    gc.freeze()
    gc.enable()


def _connect_sdk() -> None:
    from airflow.configuration import conf
    from airflow.sdk.execution_time.supervisor import block_orm_access
    from airflow.sdk.log import configure_logging, reset_logging

    conf.mask_secrets()
    block_orm_access()
    reset_logging()
    output = os.fdopen(child.LOG_FD, "wb", buffering=0, closefd=False)
    configure_logging(json_output=True, output=output, sending_to_supervisor=True)


def _import_installed_plugins() -> None:
    """Only the imports. Plugins are loaded by each host, which watches the plugins folder."""
    from airflow.sdk._shared.module_loading import entry_points_with_dist

    for entry_point, _ in entry_points_with_dist("airflow.plugins"):
        # The host meets the same error, and logs it where the user will see it.
        with suppress(Exception):
            entry_point.load()


def _rehearse() -> None:
    """Fill the SDK's caches and make its lazy imports, without any plugin, policy or request."""
    from airflow.sdk import DAG, task
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.serde import deserialize, serialize

    def step(value: Any) -> Any:
        return value

    with DAG(f"warm_up_{uuid.uuid4().hex}", start_date=clock.now(), auto_register=False) as dag:
        first: Any = task(step)(["{{ 1 + 1 }}"])
        task(step).expand(value=first)
    operator = first.operator.prepare_for_execution()
    operator.render_template_fields({"task": operator}, dag.get_template_env())
    task_runner._serialize_rendered_fields(operator)
    deserialize(serialize({"values": [1, clock.now()]}))
