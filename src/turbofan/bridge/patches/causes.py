"""A failed try's report names its exception. The SDK's own says only that it failed."""

import functools
import textwrap
from collections.abc import Callable
from typing import Any

from airflow.sdk._shared.secrets_masker import redact
from airflow.sdk.execution_time import task_runner

MAX_CHARS = 300


def apply() -> None:
    runner: Any = task_runner
    runner._run_task_and_map_outcome = _adding_cause(runner._run_task_and_map_outcome, 1)
    runner._handle_handler_failure = _adding_cause(runner._handle_handler_failure, 0)


def with_cause(report: Any, error: BaseException) -> dict[str, Any]:
    return {**report.model_dump(), "cause": _summary(error)}


def _adding_cause(function: Callable[..., Any], report_at: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any) -> tuple[Any, ...]:
        *result, error = function(*args)
        if error is not None:
            result[report_at] = with_cause(result[report_at], error)
        return *result, error

    return call


def _summary(error: BaseException) -> str:
    """Masked before it is cut, since a part of a secret would not be recognised."""
    try:
        text = str(redact(str(error)))
    except Exception:
        text = ""
    first = text.strip().partition("\n")[0][: 10 * MAX_CHARS]
    # PostgreSQL stores no NUL, and a terminal would obey an escape.
    first = "".join(char if char.isprintable() else " " for char in first)
    line = f"{type(error).__name__}: {first}" if first else type(error).__name__
    return textwrap.shorten(line, MAX_CHARS, placeholder=" ...", break_on_hyphens=False)
