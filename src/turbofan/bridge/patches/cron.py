"""Cron schedules keep the run whose time a clock change skips.

Such a time counts as the one an hour later, and a repeated time as its second occurrence. So the
wall-clock time before a moment can lie at or after it, and Airflow returns that as the previous
run. With `catchup=False` and data intervals, the day's run is then taken for done.
"""

from datetime import timedelta
from typing import Any

_STEP = timedelta(minutes=1)


def strictly_earlier(get_previous: Any) -> Any:
    def previous_time(self: Any, current: Any) -> Any:
        probe = current
        while (previous := get_previous(self, probe)) >= current:
            probe -= _STEP
        return previous

    return previous_time
