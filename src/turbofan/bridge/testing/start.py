"""Makes the process that is importing Airflow a test's process."""

import os
from typing import Any

from turbofan.bridge import patches, sdk
from turbofan.bridge.patches.hooks import patch
from turbofan.bridge.testing.home import engine_environment

LAST_STEP_OF_IMPORT = "airflow.settings:run_providers_custom_runtime_checks"


def prepare() -> None:
    """Airflow has read its settings by now, but has set up neither its log nor its database."""
    environ = engine_environment()
    os.environ.update({k: v for k, v in environ.items() if k.startswith("AIRFLOW__")})
    os.environ[sdk.WITHOUT_DATABASE_VARIABLE] = "1"
    patch(LAST_STEP_OF_IMPORT, _then_finish)


def _then_finish(last_step: Any) -> Any:
    def finish() -> None:
        last_step()
        del os.environ[sdk.WITHOUT_DATABASE_VARIABLE]
        patches.apply()
        from turbofan.bridge.testing import table

        table.apply()

    return finish
