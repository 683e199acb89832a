"""`DagBag` and `dag.test()` in a team's own tests, and in a DAG file that is run as a script.

Such a process gets the patches of a task's process while it imports Airflow. When it first needs a
store, it starts an *engine*: another process, with a scheduler, a worker and a throwaway home. That
worker forks nothing. It hands each task back to the test's process, its *guest*, so mocks, coverage
and debuggers see the task's code, and neither they nor a frozen clock disturb the scheduler.

Stock Airflow imports this package too (see `bridge.entry`), so it loads nothing by itself.
"""

import ast
import os
import sys
from contextlib import suppress
from pathlib import Path

from turbofan.bridge import patches
from turbofan.bridge.parse.origins import is_users
from turbofan.errors import Invalid

SETTING = "TURBOFAN_TESTING"


def is_wanted() -> bool:
    choice = os.environ.get(SETTING, "").strip().lower()
    if choice not in ("", "on", "off"):
        raise Invalid(f"{SETTING} must be 'on' or 'off', not {choice!r}.")
    # Turbofan's own processes inherit the setting, and so do the interpreters that tasks start.
    is_below_turbofan = patches.MARKER in os.environ
    # Only a running pytest sets the variable, but its subprocesses inherit it.
    is_pytest = "PYTEST_VERSION" in os.environ and "pytest" in sys.modules
    if choice == "off" or is_pytest:
        return choice != "off"
    return not is_below_turbofan and (choice == "on" or _script_tests_a_dag())


def _script_tests_a_dag() -> bool:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    # The second is how stock Airflow marks the script of a virtualenv task.
    if script and is_users(script) and "PYTHON_OPERATORS_VIRTUAL_ENV_MODE" not in os.environ:
        with suppress(OSError, SyntaxError, ValueError):
            nodes = ast.walk(ast.parse(Path(script).read_bytes()))
            called = (node.func for node in nodes if isinstance(node, ast.Call))
            return any(isinstance(each, ast.Attribute) and each.attr == "test" for each in called)
    return False
