"""Changes to the SDK's task runner."""

import functools
import os
from collections.abc import Callable
from typing import Any

from airflow.sdk.configuration import conf
from airflow.sdk.definitions import context
from airflow.sdk.execution_time import task_runner

from turbofan.bridge.parse import read_tracking

on_prepare: Callable[[], None] | None = None
"""Called once, just after the runner has installed its SIGTERM handler, so as to replace it."""
on_execute: Callable[[], None] | None = None
"""Called once, just before the task's own code, which is where its start-up time ends."""
on_result: Callable[[], None] | None = None
"""Called once, when the task's own code is over and its return value is about to be pushed."""

_PER_TASK_SETTINGS = {
    (section, key): f"AIRFLOW__{section}__{key}".upper()
    for section, key in (
        ("core", "dag_run_conf_overrides_params"),
        ("core", "default_impersonation"),
        ("core", "hostname_callable"),
        ("core", "max_templated_field_length"),
        ("metrics", "legacy_names_on"),
        ("metrics", "otel_on"),
        ("metrics", "statsd_datadog_enabled"),
        ("metrics", "statsd_on"),
        ("state_store", "clear_on_success"),
        ("traces", "task_runner_flush_timeout_milliseconds"),
    )
}


def apply() -> None:
    task_runner._prepare = _after("on_prepare", task_runner._prepare)
    task_runner._execute_task = _after("on_execute", task_runner._execute_task)
    task_runner._push_xcom_if_needed = _after("on_result", task_runner._push_xcom_if_needed)

    # The runner builds an adapter for each rendered field, which is half of a small task's time.
    task_runner.TypeAdapter = functools.cache(task_runner.TypeAdapter)  # type: ignore[assignment,attr-defined]

    # Each look-up searches several layers of defaults, and the runner makes eight for each task.
    conf.get = _remembering(conf.get)

    # A file that asks which task it is being parsed for may leave the other tasks out. The
    # function that it calls is bound in many places, but each call makes one of these.
    make = context.AirflowParsingContext.__new__

    def make_and_note(*args: Any, **kwargs: Any) -> Any:
        read_tracking.cannot_check("calls get_parsing_context()")
        return make(*args, **kwargs)

    context.AirflowParsingContext.__new__ = make_and_note  # type: ignore[method-assign]


def _remembering(get: Callable[..., Any]) -> Any:
    known: dict[tuple[Any, ...], Any] = {}

    @functools.wraps(get)
    def look_up(section: str, key: str, *args: Any, **kwargs: Any) -> Any:
        variable = _PER_TASK_SETTINGS.get((section, key))
        if not variable or args:
            return get(section, key, *args, **kwargs)
        question = (variable, os.environ.get(variable), *kwargs.items())
        if question not in known:
            known[question] = get(section, key, **kwargs)
        return known[question]

    return look_up


def _after(hook_name: str, function: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        hook, globals()[hook_name] = globals()[hook_name], None
        if hook:
            hook()
        return function(*args, **kwargs)

    return call
