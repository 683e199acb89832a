"""Runs a task or a callback in the test's process, and leaves that as it was."""

import copy
import functools
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import structlog

from turbofan.bridge import sdk
from turbofan.bridge.parse.describe import LoadedFile
from turbofan.bridge.patches import callback_failures
from turbofan.bridge.patches.airflow2 import dialect
from turbofan.bridge.process import child, comms
from turbofan.bridge.task import runner
from turbofan.bridge.task.termination import Terminated
from turbofan.errors import TurbofanError
from turbofan.protocol import control
from turbofan.protocol.dags import ParsedFile

_interruptions: list[BaseException] = []


def on_task_end(ti: Any, error: BaseException | None) -> None:
    """`single_tasks` listens here."""


def noting_interruption(run_task: Any) -> Any:
    """The SDK makes a failed task of Ctrl-C, and the test would go on to the next task."""

    @functools.wraps(run_task)
    def run_and_note(ti: Any, *args: Any) -> Any:
        *_, error = result = run_task(ti, *args)
        on_task_end(ti, error)
        if isinstance(error, KeyboardInterrupt | Terminated):
            _interruptions.append(error)
        return result

    return run_and_note


def do(job: control.Job, loaded: LoadedFile, parsed: ParsedFile) -> None:
    code = 0
    try:
        with _as_a_task(loaded.dags[job.key.dag_id], job.key.task_id):
            runner.prepare(loaded)
            runner.do(job, loaded, parsed.source, str(loaded.root))
    except TurbofanError as error:
        child.send(control.Unable(str(error), "spawn"))
    except SystemExit:
        code = 1
    child.send(control.Exited(0, code))
    if _interruptions:
        raise KeyboardInterrupt from _interruptions.pop()


@contextmanager
def _as_a_task(dag: Any, task_id: str) -> Iterator[None]:
    with ExitStack() as undo:
        undo.enter_context(mock.patch.dict(os.environ))
        undo.enter_context(mock.patch.object(callback_failures, "is_watching", True))
        undo.enter_context(mock.patch.object(dialect, "find_evidence", None))
        undo.callback(structlog.contextvars.clear_contextvars)
        undo.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        undo.callback(os.chdir, os.getcwd())
        dialect.enter(dag)
        # For the interpreter that a virtualenv task starts.
        supervisor = undo.enter_context(comms.attach())
        supervisor.set_inheritable(True)
        os.environ[sdk.SUPERVISOR_SOCKET_VARIABLE] = str(supervisor.fileno())
        undo.enter_context(keeping_params(dag, task := dag.task_dict.get(task_id)))
        # Tasks take turns here, so one that waits for the run that it triggers must step aside.
        if hasattr(task, "trigger_dag_id"):
            undo.enter_context(mock.patch.object(task, "deferrable", True, create=True))
        yield


@contextmanager
def keeping_params(dag: Any, task: Any) -> Iterator[None]:
    """The SDK writes a run's conf into the params, where the next test would find it."""
    with ExitStack() as undo:
        for owner in filter(None, (dag, task)):
            undo.callback(object.__setattr__, owner, "params", owner.params)
            object.__setattr__(owner, "params", copy.deepcopy(owner.params))
        yield
