"""`self.log` of a team's own operators and hooks is a logger of Python's, as in Airflow 2.

Airflow 3's has no `setLevel`, and a slip such as `self.log.info("Rows:", count)` fails the task.
"""

import logging
from typing import Any

from turbofan.bridge.patches.airflow2 import dialect


class _Logger(logging.Logger):
    """Also takes Airflow 3's fields, which an inherited method of a provider may give."""

    def _log(self, level: int, msg: Any, args: Any, *_: Any, **given: Any) -> None:
        own = {name: given.pop(name) for name in ("exc_info", "stack_info") if name in given}
        depth = given.pop("stacklevel", 1) + 1
        extra = {**(given.pop("extra", None) or {}), **({"fields": given} if given else {})}
        super()._log(level, msg, args, extra=extra, stacklevel=depth, **own)


def of_python(new: property) -> property:
    def get(owner: Any) -> Any:
        log, kind = new.__get__(owner), type(owner)
        is_airflows = kind.__module__.startswith("airflow.") and kind.__name__ != "LoggingMixin"
        if is_airflows or isinstance(log, logging.Logger) or not dialect.is_old():
            return log
        logger = logging.getLogger(log.name)
        logger.__class__ = _Logger
        return logger

    return new.getter(get)
