"""Imports Airflow, and does once what each task would otherwise do for itself."""

import atexit
import gc
import importlib
import os
import sys
from contextlib import suppress

from turbofan.bridge import patches, sdk
from turbofan.bridge.parse import origins
from turbofan.bridge.process import child, memory

_COMMON_MODULES = (
    "_strptime",
    "airflow.providers.standard.decorators.python",
    "airflow.providers.standard.operators.bash",
    "airflow.providers.standard.operators.empty",
    "airflow.sdk.bases.sensor",
    "airflow.sdk.definitions.connection",
    "airflow.sdk.definitions.retry_policy",
    "airflow.sdk.execution_time.cache",
    "airflow.sdk.execution_time.timeout",
    "airflow.sdk.execution_time.lazy_sequence",
    "airflow.sdk.execution_time.task_mapping",
    "airflow.sdk.execution_time.macros",
    "airflow.secrets.environment_variables",
    "airflow.timetables.interval",
    "airflow.timetables.trigger",
    "turbofan.bridge.parse.host",
)


def load_airflow(*, for_many: bool = False) -> None:
    """With `for_many`, the process will be forked, so more preparation pays off."""
    # Collecting would only cost time here, and leave holes for each fork to fill and so to copy.
    gc.disable()
    if for_many:
        memory.reserve_arenas()
    sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Marked from the start, since importing Airflow runs the team's `airflow_local_settings`.
    os.environ[sdk.WITHOUT_DATABASE_VARIABLE] = os.environ[patches.MARKER] = "1"
    importlib.import_module("airflow")
    del os.environ[sdk.WITHOUT_DATABASE_VARIABLE]
    _connect_sdk()
    patches.apply()
    from turbofan.bridge.patches import debugger

    debugger.install()
    for module in _COMMON_MODULES:
        importlib.import_module(module)
    _import_installed_plugins()

    from turbofan.bridge.parse.watch import watch
    from turbofan.bridge.process.comms import COMMS, install
    from turbofan.bridge.process.rehearsal import rehearse

    install()
    if for_many:
        rehearse()
    COMMS.share_masks()
    COMMS.close()
    # A folder of the user's that is missing now may exist by the time of a parse.
    for path in [path for path in sys.path_importer_cache if origins.is_users(path + os.sep)]:
        del sys.path_importer_cache[path]
    atexit._clear()
    watch.prepare()
    if for_many:
        memory.prepare_for_forks()
    gc.freeze()
    gc.enable()


def _connect_sdk() -> None:
    from airflow.configuration import conf
    from airflow.sdk.log import configure_logging, reset_logging

    from turbofan.bridge.patches import database

    conf.mask_secrets()
    database.close()
    reset_logging()
    configure_logging(json_output=True, output=child.LOG, sending_to_supervisor=True)


def _import_installed_plugins() -> None:
    """Only the imports of public packages. Each host loads the plugins, under its watch."""
    from turbofan.bridge.parse import public

    for entry_point, _ in sdk.entry_points_with_dist("airflow.plugins"):
        # The host meets the same error, and logs it where the user will see it.
        with suppress(Exception):
            if public.is_listed(entry_point.module):
                entry_point.load()
