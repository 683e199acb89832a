"""A timer without a name sends nothing, and so needs no back end.

The SDK times the loading of plugins with one. Making a StatsD client for it would count as the
parse's use of the network, and no task would share a parse.
"""

import functools
from typing import Any

from turbofan.bridge import sdk


def unnamed_without_back_end(timer: Any) -> Any:
    @functools.wraps(timer)
    def make_timer(stat: str | None = None, *args: Any, **kwargs: Any) -> Any:
        return sdk.NoStatsLogger().timer() if stat is None else timer(stat, *args, **kwargs)

    return make_timer
