"""Every change that Turbofan makes to Airflow. `table` lists them, and each module says why.

Stock Airflow imports this package too (see `bridge.entry`), so it loads nothing by itself.
"""

import importlib
import os
from functools import cache

MARKER = "TURBOFAN_PATCHED"
"""In the environment of Turbofan's processes and of all that they start."""


@cache
def apply() -> None:
    """Patch Airflow for a process of Turbofan's."""
    os.environ[MARKER] = "1"
    importlib.import_module("airflow")
    from turbofan.bridge.patches import table

    table.apply()
