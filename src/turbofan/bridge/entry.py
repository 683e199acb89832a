"""Loaded by Airflow while it is imported, through the `airflow.policy` entry point.

Stock Airflow's own processes gain nothing from it. An interpreter that one of Turbofan's tasks
starts, such as that of `@task.external_python`, gets Airflow 2's modules and names. A test's
process gets all that `bridge.testing` describes.
"""

import os

from turbofan.bridge import patches, testing

if testing.is_wanted():
    from turbofan.bridge.testing import start

    start.prepare()
elif os.environ.get(patches.MARKER):
    from turbofan.bridge.patches.airflow2 import imports

    imports.apply()
