"""Puts a process back as it was, for the next task that has opted in to reuse."""

import logging
import operator
import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

import structlog

from turbofan.bridge.process import child
from turbofan.procs import orphans

MAX_GROWTH_BYTES = 128 * 1024 * 1024
MAX_NEW_DESCRIPTORS = 256
_SIGNALS = (signal.SIGALRM, signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1)
# The mapping itself, which is many times faster to compare than `os.environ`.
_ENVIRON: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]


class Baseline:
    def __init__(self) -> None:
        self._memory = _peak_memory()
        self._descriptors = _lowest_free_descriptor()
        self._folder = os.getcwd()
        self._umask = os.umask(0)
        os.umask(self._umask)
        self._environ = dict(_ENVIRON)
        self._path = list(sys.path)
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self._threads = set(threading.enumerate())
        self._loggers = {logger: _copy_setup(logger) for logger in _loggers()}
        self._note_loggers()
        self._disabled = logging.root.manager.disable

    def restore(self) -> bool:
        """False when the process is no longer fit for another task."""
        child.flush()
        with suppress(ChildProcessError):
            while True:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    orphans.kill_descendants()
                    if not os.waitpid(-1, os.WNOHANG)[0]:
                        return False
        try:
            os.chdir(self._folder)
        except OSError:
            return False
        os.umask(self._umask)
        self._restore_environ()
        sys.path[:] = self._path
        sys.stdin, sys.stdout, sys.stderr = self._streams
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in self._handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)
        self._restore_logging()
        # A thread that is left would print into the next task's log, and ask in its name.
        new_threads = set(threading.enumerate()) - self._threads
        return (
            all(thread.name.startswith("turbofan-comms") for thread in new_threads)
            and not any(stream.closed for stream in self._streams)
            and _peak_memory() - self._memory < MAX_GROWTH_BYTES
            and _lowest_free_descriptor() - self._descriptors < MAX_NEW_DESCRIPTORS
        )

    def _restore_environ(self) -> None:
        for name in _ENVIRON.keys() - self._environ.keys():
            del os.environb[name]
        for name, value in self._environ.items() - _ENVIRON.items():
            os.environb[name] = value

    def _restore_logging(self) -> None:
        structlog.contextvars.clear_contextvars()
        if logging.root.manager.disable != self._disabled:
            logging.disable(self._disabled)
        is_same = len(logging.root.manager.loggerDict) == self._logger_count
        if is_same and list(map(_setup, self._known)) == self._known_setups:
            return
        for logger in _loggers():
            # A library that a task imported has set up its own logger, and will not do so again.
            is_plain = logger.name.partition(".")[0] not in sys.modules
            wanted = self._loggers.get(logger, _PLAIN if is_plain else None)
            if wanted and _setup(logger) != wanted:
                level, logger.propagate, logger.disabled, handlers, filters = wanted
                logger.handlers, logger.filters = handlers[:], filters[:]
                logger.setLevel(level)
        self._note_loggers()

    def _note_loggers(self) -> None:
        self._logger_count = len(logging.root.manager.loggerDict)
        self._known = _loggers()
        self._known_setups = list(map(_copy_setup, self._known))


_setup = operator.attrgetter("level", "propagate", "disabled", "handlers", "filters")
_PLAIN: tuple[Any, ...] = (logging.NOTSET, True, False, [], [])


def _copy_setup(logger: logging.Logger) -> tuple[Any, ...]:
    return tuple(part[:] if isinstance(part, list) else part for part in _setup(logger))


def _loggers() -> list[logging.Logger]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _lowest_free_descriptor() -> int:
    os.close(descriptor := os.dup(child.CONTROL_FD))
    return descriptor
