"""`breakpoint()` and `--post-mortem` in a task, whose own input is empty and whose output is a log.

The debugger sends each prompt to the worker, which shows it on its command's terminal and replies
with the line that is typed. See `worker.terminal`.
"""

import functools
import io
import os
import signal
import traceback
from contextlib import suppress
from typing import Any

from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time import task_runner

from turbofan.bridge.patches.hooks import patch
from turbofan.bridge.process import child
from turbofan.bridge.sdk import PATHS
from turbofan.errors import Unavailable
from turbofan.protocol import control

NO_TERMINAL = (
    "The debugger has no terminal here. A task or callback gets one from `turbofan tasks test`, "
    "`dags test` or `run` in a terminal. Otherwise, remove the breakpoint."
)


class _Console(io.StringIO):
    """Keeps what the debugger writes until it wants a line."""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        # The task's timeout must not end it while somebody looks at it.
        signal.setitimer(signal.ITIMER_REAL, 0)
        child.flush()
        text = self.getvalue().encode(errors="backslashreplace").decode()
        self.seek(0)
        self.truncate()
        try:
            return str(_tell({"type": "Prompt", "text": text})["line"])
        except AirflowRuntimeError:
            raise Unavailable(NO_TERMINAL) from None


def _tell(request: dict[str, Any]) -> Any:
    comms: Any = task_runner.SUPERVISOR_COMMS
    return comms.send(request)


def install() -> None:
    """Only below a worker. A test's process has a terminal of its own."""
    patch("pdb:Pdb", _on_the_commands_terminal)
    if os.environ.get(control.POST_MORTEM):
        patch(PATHS["run_task_and_map_outcome"], _after_failure)


def _on_the_commands_terminal(debugger: Any) -> Any:
    class Pdb(debugger):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            if not (args or kwargs.get("stdin") or kwargs.get("stdout")):
                console = _Console()
                kwargs |= {"stdin": console, "stdout": console, "nosigint": True}
            super().__init__(*args, **kwargs)

        def set_continue(self) -> None:
            self._leave()
            super().set_continue()

        def set_quit(self) -> None:
            self._leave()
            super().set_quit()

        def _leave(self) -> None:
            if isinstance(self.stdin, _Console):
                _tell({"type": "LeavePrompt"})

    return Pdb


def _after_failure(run_task: Any) -> Any:
    @functools.wraps(run_task)
    def run_and_examine(*args: Any) -> Any:
        *_, error = result = run_task(*args)
        if error is not None and error.__traceback__:
            _examine(error)
        return result

    return run_and_examine


def _examine(error: BaseException) -> None:
    import bdb
    import pdb

    if isinstance(error, bdb.BdbQuit | KeyboardInterrupt):
        return
    debugger = pdb.Pdb()
    debugger.message("".join(traceback.format_exception_only(error)).rstrip())
    debugger.reset()
    # Without a terminal, the task fails with its own error.
    with suppress(Unavailable):
        debugger.interaction(None, error.__traceback__)
