"""What a process holds that a fork would share or lose: descriptors, threads and children."""

import gc
import os
import signal
import stat
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from turbofan.procs import orphans

_DESCRIPTORS = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
THREAD_EXIT_S = 0.02


class Leftover(NamedTuple):
    name: str
    key: str | None = None
    """The path of a file, or "" for a thread."""


_NATIVE_THREAD = Leftover("a native thread", "")


@dataclass(frozen=True, slots=True)
class Holdings:
    descriptors: frozenset[tuple[int, int]]
    """Each with the kind of file that it is."""
    threads: frozenset[int]
    """Native ones too."""

    @classmethod
    def now(cls) -> "Holdings":
        descriptors = set()
        for name in os.listdir(_DESCRIPTORS):
            with suppress(OSError):
                descriptors.add((int(name), stat.S_IFMT(os.fstat(int(name)).st_mode)))
        threads = os.listdir("/proc/self/task") if sys.platform == "linux" else []
        return cls(frozenset(descriptors), frozenset(map(int, threads)))

    def with_harmless(self, before: "Holdings", after: "Holdings") -> "Holdings":
        """Add what a public package took on import, unless that makes a fork unsafe.

        Native pools such as OpenBLAS's look after themselves at a fork; Python threads do not.
        """
        files = {
            (fd, kind)
            for fd, kind in after.descriptors - before.descriptors
            if kind in (stat.S_IFREG, stat.S_IFCHR, stat.S_IFDIR)
        }
        native = after.threads - before.threads - {t.native_id for t in threading.enumerate()}
        return Holdings(self.descriptors | files, self.threads | native)

    def leftover(self) -> Leftover | None:
        """Something that the process holds now, and did not then."""
        if not self.first_addition():
            return None
        # An unreachable object may still hold a descriptor, and a joined thread lingers.
        gc.collect()
        deadline = time.monotonic() + THREAD_EXIT_S
        while self.first_addition() == _NATIVE_THREAD and time.monotonic() < deadline:
            time.sleep(0.001)
        return self.first_addition()

    def first_addition(self) -> Leftover | None:
        for thread in threading.enumerate():
            if thread is not threading.main_thread() and thread.native_id not in self.threads:
                return Leftover(f"a thread ({thread.name})", "")
        now = Holdings.now()
        for fd, kind in sorted(now.descriptors - self.descriptors):
            if kind == stat.S_IFSOCK:
                return Leftover("a socket")
            for file in psutil.Process().open_files():
                if file.fd == fd:
                    return Leftover(f"an open file ({file.path})", file.path)
            return Leftover("an open pipe or device")
        if now.threads - self.threads:
            return _NATIVE_THREAD
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            return Leftover("an alarm")
        return Leftover("a child process") if orphans.own_children() else None
