"""Refuses partition keys that a task adds as it runs, which no parse can see.

In Airflow such an event schedules only partitioned DAGs, so dropping its key would start others.
"""

from typing import Any, NoReturn


def refused(_: Any) -> Any:
    return _refuse


def _refuse(self: object, keys: object) -> NoReturn:
    raise NotImplementedError(
        "add_partitions() is not supported, since Turbofan has no asset partitions. "
        "Put the keys in the event's extra."
    )
