"""Tells apart the triggers that share a process: who prints, and who blocks the loop."""

import asyncio
import io
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import structlog

from turbofan.bridge.parse.origins import is_users
from turbofan.protocol.triggers import Blocking

CURRENT: ContextVar[int | None] = ContextVar("trigger", default=None)
"""The number of the trigger whose code is running."""

MIN_THRESHOLD_S = 0.05


class LoopWatch(threading.Thread):
    """Looks at the loop from outside, so it can name a trigger that never gives it back."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        threshold_s: float,
        report: Callable[[Blocking], None],
    ) -> None:
        super().__init__(name="loop watch", daemon=True)
        self._loop = loop
        self._loop_thread = threading.get_ident()
        self._threshold_s = max(threshold_s, MIN_THRESHOLD_S)
        self._report = report
        self._owners: WeakKeyDictionary[asyncio.Future[Any], int | None] = WeakKeyDictionary()
        loop.set_task_factory(self._make_task)

    def _make_task(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any
    ) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=loop, **options)
        context: Context | None = options.get("context")
        self._owners[task] = context.get(CURRENT) if context else CURRENT.get()
        return task

    def run(self) -> None:
        while True:
            time.sleep(self._threshold_s)
            if task := asyncio.current_task(self._loop):
                self._follow(task)

    def _follow(self, task: asyncio.Task[Any]) -> None:
        began = time.monotonic()
        turned = threading.Event()
        self._loop.call_soon_threadsafe(turned.set)
        wait_s = self._threshold_s
        # A loop that is merely busy is late too, but it does not stay in one task.
        while not turned.wait(wait_s) and asyncio.current_task(self._loop) is task:
            if (number := self._owners.get(task)) is not None:
                self._report(Blocking(number, time.monotonic() - began, self._where()))
            wait_s = max(self._threshold_s, 1)

    def _where(self) -> str:
        frames = list(traceback.walk_stack(sys._current_frames()[self._loop_thread]))
        theirs = (
            (frame, line)
            for frame, line in frames
            if is_users(file := frame.f_code.co_filename) or "/providers/" in file
        )
        frame, line = next(theirs, frames[0])
        return f"{frame.f_code.co_filename}:{line}"


class _Prints(io.TextIOBase):
    """Logs the lines that a trigger prints, so that they reach its own task's log."""

    def __init__(self, original: Any, name: str, level: str) -> None:
        self._original = original
        self._log = getattr(structlog.get_logger(name), level)
        self._unfinished: ContextVar[str] = ContextVar(name, default="")

    def write(self, text: str) -> int:
        if CURRENT.get() is None:
            return int(self._original.write(text))
        # As one event, since a secret that has several lines is masked only as a whole.
        lines, newline, rest = (self._unfinished.get() + text).rpartition("\n")
        self._unfinished.set(rest)
        if newline:
            self._log("%s", lines)
        return len(text)

    def flush(self) -> None:
        self._original.flush()

    def fileno(self) -> int:
        return int(self._original.fileno())

    @property
    def buffer(self) -> Any:
        return self._original.buffer


def capture_prints() -> None:
    sys.stdout = _Prints(sys.stdout, "task.stdout", "info")
    sys.stderr = _Prints(sys.stderr, "task.stderr", "error")
