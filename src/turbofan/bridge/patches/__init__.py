"""Every change that Turbofan makes to Airflow's classes. Each module gives its reasons.

Stock Airflow imports this package too (see `bridge.entry`), so it loads nothing by itself.
"""

import importlib
from functools import cache

MODULES = ("dags", "groups")


@cache
def apply() -> None:
    """Patch Airflow for a process of Turbofan's. Each module's `apply` runs once."""
    importlib.import_module("airflow")
    for name in MODULES:
        importlib.import_module(f"{__name__}.{name}").apply()
