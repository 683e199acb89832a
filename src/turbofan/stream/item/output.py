"""What items print becomes log lines with their index, and lines of two items never mix."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from logging import ERROR, INFO
from typing import Any, TextIO

import structlog

from turbofan.bridge import sdk
from turbofan.stream.item.item import CURRENT, StepCall

MAX_LINE_CHARS = 1_000_000

_LEVELS = {"task.stdout": INFO, "task.stderr": ERROR}


@contextmanager
def lines_by_item() -> Iterator[None]:
    stdout: Any = _Output(sys.stdout, "task.stdout")
    stderr: Any = _Output(sys.stderr, "task.stderr")
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


def flush_lines(call: StepCall) -> None:
    for name, line in (call.unfinished_lines or {}).items():
        if line:
            _logger(name).log(_LEVELS[name], line)


def _logger(name: str) -> Any:
    # Airflow keeps what a task prints, whatever `logging_level` says.
    return structlog.get_logger(name, **{sdk.LOG_LEVEL_ARGUMENT: INFO}).bind()


class _Output:
    def __init__(self, original: TextIO, name: str) -> None:
        self._original = original
        self._name = name
        self._log = _logger(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def write(self, text: str) -> int:
        call = CURRENT.get()
        if call is None:
            return self._original.write(text)
        if call.unfinished_lines is None:
            call.unfinished_lines = {}
        *lines, rest = (call.unfinished_lines.get(self._name, "") + text).split("\n")
        if len(rest) > MAX_LINE_CHARS:
            lines, rest = [*lines, rest], ""
        call.unfinished_lines[self._name] = rest
        for line in lines:
            self._log.log(_LEVELS[self._name], line)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)
