"""Tells the scheduler of each callback, e-mail and listener that fails.

The SDK logs such a failure and goes on, which leaves the only trace in a log that nobody opens.
Its functions take their logger as an argument, so they are given one that also reports.
"""

import functools
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from sys import exception
from types import SimpleNamespace
from typing import Any

import structlog
from airflow.sdk.execution_time import task_runner

from turbofan.errors import Invalid
from turbofan.protocol.callbacks import CallbackKind

is_watching = False
"""Set in a task's or a callback's process, whose worker knows which run a report is about."""


def report(kind: CallbackKind, name: str, error: BaseException) -> None:
    """Call this after logging the error, since the end of the log is stored with it."""
    if is_watching:
        comms: Any = task_runner.SUPERVISOR_COMMS
        text = f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()
        comms.send({"type": "CallbackFailed", "kind": kind, "name": name, "error": text})


def name_of(function: Any) -> str:
    """Of a function, a `partial` or a notifier."""
    function = function.func if isinstance(function, functools.partial) else function
    return str(getattr(function, "__name__", type(function).__name__))


def listed(callbacks: Any) -> list[Any]:
    """An attribute holds one callback, several or `None`. Airflow 3's runner takes only a list."""
    if isinstance(callbacks, Iterable) and not callable(callbacks):
        return list(filter(None, callbacks))
    return [callbacks] if callbacks else []


@contextmanager
def guarding(callback: Any) -> Iterator[None]:
    """Turns two silent ways to lose a callback into errors.

    Nothing awaits an `async def`, and `sys.exit()` would take the later callbacks and the e-mail
    with it.
    """
    if inspect.iscoroutinefunction(callback):
        raise Invalid("It is an `async def`, which is never awaited. Make it a plain function.")
    try:
        yield
    except SystemExit as request:
        if request.code:
            raise Invalid(f"It called sys.exit({request.code!r}).") from request


class _ReportingLog:
    def __init__(self, log: Any, kind: CallbackKind, name: str) -> None:
        self._log = log
        self._kind = kind
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)

    def exception(self, *args: Any, **fields: Any) -> None:
        self._log.exception(*args, **fields)
        which = f" {name_of(fields['callback'])}" if "callback" in fields else ""
        if error := exception():
            report(self._kind, self._name + which, error)


def of_task_callbacks(run_callbacks: Any) -> Any:
    @functools.wraps(run_callbacks)
    def run_and_report(task: Any, kind: str, context: Any, log: Any) -> None:
        reporting = _ReportingLog(log, "callback", kind)
        callbacks = listed(getattr(task, kind))
        if kind == "on_execute_callback":  # An exit in this one ends the task, as in its body.
            run_callbacks(SimpleNamespace(**{kind: callbacks}), kind, context, reporting)
            return
        for callback in callbacks:
            try:
                with guarding(callback):
                    run_callbacks(SimpleNamespace(**{kind: [callback]}), kind, context, reporting)
            except Invalid:
                reporting.exception("Failed to run task callback", kind=kind, callback=callback)

    return run_and_report


def of_email(send: Any) -> Any:
    @functools.wraps(send)
    def send_and_report(task: Any, ti: Any, context: Any, error: Any, log: Any) -> None:
        name = "email_on_retry" if ti.state == "up_for_retry" else "email_on_failure"
        send(task, ti, context, error, _ReportingLog(log, "email", name))

    return send_and_report


def of_listeners(after_call: Any) -> Any:
    @functools.wraps(after_call)
    def report_outcome(outcome: Any, hook_name: str, hook_impls: Any, kwargs: Any) -> None:
        after_call(outcome, hook_name, hook_impls, kwargs)
        if is_watching and isinstance(error := outcome.exception, Exception):
            structlog.get_logger("task").error(f"A listener of {hook_name} failed", exc_info=error)
            report("listener", hook_name, error)

    return report_outcome
