"""Puts a process back as it was, for the next task that has opted in to reuse."""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress

import psutil
import structlog

from turbofan.bridge import child
from turbofan.worker import orphans

MAX_GROWTH_BYTES = 128 * 1024 * 1024
MAX_NEW_DESCRIPTORS = 256
_SIGNALS = (signal.SIGALRM, signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1)


class Baseline:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._memory = self._process.memory_info().rss
        self._descriptors = self._process.num_fds()
        self._folder = os.getcwd()
        self._umask = os.umask(0)
        os.umask(self._umask)
        self._environ = dict(os.environb)
        self._path = list(sys.path)
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self._threads = set(threading.enumerate())
        self._loggers = {logger: _setup(logger) for logger in _loggers()}
        self._disabled = logging.root.manager.disable

    def restore(self) -> bool:
        """False when the process is no longer fit for another task."""
        child.flush()
        orphans.kill_descendants()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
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
        strangers = set(threading.enumerate()) - self._threads
        return (
            all(thread.name.startswith("turbofan-comms") for thread in strangers)
            and not any(stream.closed for stream in self._streams)
            and self._process.memory_info().rss - self._memory < MAX_GROWTH_BYTES
            and self._process.num_fds() - self._descriptors < MAX_NEW_DESCRIPTORS
        )

    def _restore_environ(self) -> None:
        now = dict(os.environb)
        for name in now.keys() - self._environ.keys():
            del os.environb[name]
        for name, value in self._environ.items() - now.items():
            os.environb[name] = value

    def _restore_logging(self) -> None:
        structlog.contextvars.clear_contextvars()
        if logging.root.manager.disable != self._disabled:
            logging.disable(self._disabled)
        for logger in _loggers():
            # A library that a task imported has set up its own logger, and will not do so again.
            is_plain = logger.name.partition(".")[0] not in sys.modules
            wanted = self._loggers.get(logger, _PLAIN if is_plain else None)
            if wanted and _setup(logger) != wanted:
                level, logger.propagate, logger.disabled, handlers, filters = wanted
                logger.handlers, logger.filters = list(handlers), list(filters)
                logger.setLevel(level)


_Setup = tuple[int, bool, bool, list[logging.Handler], list["logging._FilterType"]]
_PLAIN: _Setup = (logging.NOTSET, True, False, [], [])


def _loggers() -> list[logging.Logger]:
    named = logging.root.manager.loggerDict.values()
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]


def _setup(logger: logging.Logger) -> _Setup:
    return logger.level, logger.propagate, logger.disabled, logger.handlers[:], logger.filters[:]
