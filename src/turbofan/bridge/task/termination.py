"""SIGTERM unwinds a task, and simply kills the processes that the task has forked.

The SDK's own handler would call `on_kill` and let the task go on, and its forks too.
"""

import functools
import os
import signal
import threading
from types import FrameType

from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from turbofan.bridge.task.instance import log

_forking = threading.local()


class Terminated(BaseException):
    """Unwinds a task after SIGTERM."""


class _Unwinder:
    def __init__(self, ti: RuntimeTaskInstance) -> None:
        self._ti = ti
        self._pid = os.getpid()
        self._has_fired = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid:
            # In a fork, a handler of the task's own has passed the signal on to the one before it.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if self._has_fired:
            return
        self._has_fired = True
        try:
            # A mapped task has no operator until its arguments are resolved.
            if not self._ti.task.is_mapped:
                self._ti.task.on_kill()
        except Exception:
            log.exception("on_kill failed")
        raise Terminated("The task got SIGTERM.")


def hold_back() -> None:
    """Until `unwind` has replaced the handler that the SDK is about to install."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def unwind(ti: RuntimeTaskInstance) -> None:
    _keep_from_forks()
    signal.signal(signal.SIGTERM, _Unwinder(ti))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def reset() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


@functools.cache
def _keep_from_forks() -> None:
    """A fork must not inherit any handler of ours, not even one that would kill it.

    Python forgets a signal that it catches while a fork is being set up, and runs no handler while
    it is inside a C call. `multiprocessing.Pool` would then wait for ever for a worker that it has
    terminated. So the signal is blocked until the fork has the kernel's default back.
    """
    os.register_at_fork(before=_block, after_in_parent=_restore_mask, after_in_child=_disinherit)


def _block() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _restore_mask() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _disinherit() -> None:
    if isinstance(signal.getsignal(signal.SIGTERM), _Unwinder):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _restore_mask()
