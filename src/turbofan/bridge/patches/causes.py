"""A failed try's report names its exception. The SDK's own says only that it failed."""

import functools
import re
import textwrap
from collections.abc import Callable
from typing import Any

from turbofan.bridge.sdk import redact

MAX_CHARS = 300


def of_task(run_task: Callable[..., Any]) -> Callable[..., Any]:
    return _adding_cause(run_task, report_at=1)


def of_handler(handle_failure: Callable[..., Any]) -> Callable[..., Any]:
    return _adding_cause(handle_failure, report_at=0)


def _adding_cause(function: Callable[..., Any], report_at: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any) -> tuple[Any, ...]:
        *result, error = function(*args)
        if error is not None:
            result[report_at] = {**result[report_at].model_dump(), "cause": _summary(error)}
        return *result, error

    return call


def _summary(error: BaseException) -> str:
    """Masked before it is cut, since a part of a secret would not be recognised."""
    try:
        text = str(redact(str(error)))
    except Exception:
        text = ""
    # A line that ends in a colon only announces the next one.
    first = re.sub(r":\s*\n\s*", ": ", text.strip()[: 10 * MAX_CHARS], count=1).partition("\n")[0]
    # PostgreSQL stores no NUL, and a terminal would obey an escape.
    first = "".join(char if char.isprintable() else " " for char in first)
    line = f"{type(error).__name__}: {first}" if first else type(error).__name__
    return textwrap.shorten(line, MAX_CHARS, placeholder=" ...", break_on_hyphens=False)
