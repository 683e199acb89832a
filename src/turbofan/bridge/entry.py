"""Loaded by Airflow while it is imported, through the `airflow.policy` entry point.

Stock Airflow gains nothing from this module. An interpreter that one of Turbofan's tasks
starts, such as that of `@task.external_python`, gets Airflow 2's modules and names.
"""

import os

from turbofan.bridge import patches

if os.environ.get(patches.MARKER):
    from turbofan.bridge.patches.airflow2 import imports

    imports.apply()
