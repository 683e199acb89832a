"""Every change that Turbofan makes to Airflow's classes. Each module gives its reasons.

Stock Airflow imports this package too (see `bridge.entry`), so it loads nothing by itself.
"""

import importlib
import os
from functools import cache

MODULES = (
    "airflow2.arguments",
    "airflow2.context",
    "airflow2.imports",
    "causes",
    "cron",
    "dags",
    "groups",
    "items",
    "log_text",
    "params",
    "partitions",
    "runner",
    "sequences",
    "steering",
    "stream",
)

MARKER = "TURBOFAN_PATCHED"
"""In the environment of Turbofan's processes and of all that they start."""


@cache
def apply() -> None:
    """Patch Airflow for a process of Turbofan's. Each module's `apply` runs once."""
    os.environ[MARKER] = "1"
    importlib.import_module("airflow")
    for name in MODULES:
        importlib.import_module(f"{__name__}.{name}").apply()
