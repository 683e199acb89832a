"""The throwaway home of a test's process."""

import os
from functools import cache
from tempfile import TemporaryDirectory

from turbofan.procs.environment import for_user_code
from turbofan.settings import Settings


@cache
def folder() -> TemporaryDirectory[str]:
    """It is removed when this process ends."""
    return TemporaryDirectory(prefix="turbofan-test-", ignore_cleanup_errors=True)


def engine_environment() -> dict[str, str]:
    """Whatever this process's own settings say, it leads to no real store, broker or log."""
    own = {
        "TURBOFAN_HOME": folder().name,
        "TURBOFAN_EXECUTOR": "local",
        "AIRFLOW__LOGGING__REMOTE_LOGGING": "False",
    }
    return for_user_code(Settings.load({**os.environ, **own}))
