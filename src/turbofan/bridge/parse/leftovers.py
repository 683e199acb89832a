"""What a process holds that a fork would share or lose: descriptors, threads and children."""

import os
import stat
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass

import psutil

from turbofan.procs import orphans

_DESCRIPTORS = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"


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
        """Add what an installed package took on import, unless that makes a fork unsafe.

        Native pools such as OpenBLAS's look after themselves at a fork; Python threads do not.
        """
        files = {
            (fd, kind)
            for fd, kind in after.descriptors - before.descriptors
            if kind in (stat.S_IFREG, stat.S_IFCHR, stat.S_IFDIR)
        }
        native = after.threads - before.threads - {t.native_id for t in threading.enumerate()}
        return Holdings(self.descriptors | files, self.threads | native)

    def first_addition(self) -> str | None:
        """Name something that the process holds now, and did not then."""
        for thread in threading.enumerate():
            if thread is not threading.main_thread() and thread.native_id not in self.threads:
                return f"a thread ({thread.name})"
        now = Holdings.now()
        for fd, kind in sorted(now.descriptors - self.descriptors):
            if kind == stat.S_IFSOCK:
                return "a socket"
            paths = [file.path for file in psutil.Process().open_files() if file.fd == fd]
            return f"an open file ({paths[0]})" if paths else "an open pipe or device"
        if now.threads - self.threads:
            return "a native thread"
        return "a child process" if orphans.own_children() else None
