"""Cron schedules keep the run whose time a clock change skips.

Such a time counts as the one an hour later, and a repeated time as its second occurrence. So the
wall-clock time before a moment can lie at or after it, and Airflow returns that as the previous
run. With `catchup=False` and data intervals, the day's run is then taken for done.
"""

from datetime import timedelta
from typing import Any

from turbofan.bridge.patches.hooks import after_import

_STEP = timedelta(minutes=1)


def apply() -> None:
    after_import("airflow.timetables._cron", lambda module: _step_strictly_back(module.CronMixin))


def _step_strictly_back(kind: Any) -> None:
    get_prev = kind._get_prev

    def _get_prev(self: Any, current: Any) -> Any:
        probe = current
        while (previous := get_prev(self, probe)) >= current:
            probe -= _STEP
        return previous

    kind._get_prev = _get_prev
