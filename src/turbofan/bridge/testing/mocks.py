"""Lets a test's usual tools reach as far as they do in Airflow 2."""

import functools
import logging
from typing import Any

import structlog

from turbofan.bridge import sdk
from turbofan.bridge.patches.airflow2 import dialect


def reading_the_model(read: Any) -> Any:
    """A mock of `airflow.models.Variable.get` also holds for `var.value` and `var.json`."""

    @functools.wraps(read)
    def read_variable(accessor: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        if not dialect.is_old() or key.startswith("__"):
            return read(accessor, key, *args, **kwargs)
        from airflow.models import Variable

        get: Any = Variable.get
        return get(key, *args, *kwargs.values(), deserialize_json=sdk.reads_json(accessor))

    return read_variable


def share_log() -> None:
    """`self.log` bypasses Python's `logging` in Airflow 3, so `caplog` would stay empty."""
    structlog.get_config()["processors"].insert(-1, _to_handlers_of_test)


def _to_handlers_of_test(source: Any, method: str, event: Any) -> Any:
    level = logging.getLevelNamesMapping().get(method.upper(), logging.ERROR)
    logger: logging.Logger | None = logging.getLogger(event.get("logger"))
    if logger and logger.isEnabledFor(level):
        record = logger.makeRecord(logger.name, level, "", 0, event.get("event"), (), None)
        while logger:
            for handler in logger.handlers:
                is_airflows = isinstance(handler.formatter, structlog.stdlib.ProcessorFormatter)
                if not is_airflows and level >= handler.level:
                    handler.handle(record)
            logger = logger.parent if logger.propagate else None
    return event
