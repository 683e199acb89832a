"""Naming a process so that it can be recognised later, even if its pid is reused."""

import os
import socket
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct


class ProcessId(Struct, frozen=True):
    hostname: str
    pid: int
    started: str
    """Tells apart the processes that have had this pid."""
    machine: str
    """Equal for processes that can see each other's pids."""

    @classmethod
    def of(cls, pid: int | None = None, *, only_machine: bool = False) -> "ProcessId":
        """Machines can share a host name and all else but the id of their boot.

        Where there is only one, as with SQLite, that id is left out. So a process from before a
        reboot is still local, and is known to be dead without waiting for its lease to end.
        """
        pid = pid or os.getpid()
        machine = _machine() if only_machine else _this_boot_of_machine()
        return cls(socket.gethostname(), pid, _started(pid) or "", machine)

    @property
    def is_local(self) -> bool:
        return self.machine in (_machine(), _this_boot_of_machine())

    def is_known_dead(self) -> bool:
        """False for a process on another machine, whose fate cannot be seen from here."""
        return self.is_local and _started(self.pid) != self.started


@cache
def _machine() -> str:
    # Containers can share a host name and yet not see each other's processes.
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _this_boot_of_machine() -> str:
    return f"{_machine()} {_boot() or uuid.getnode()}"


@cache
def _boot() -> str | None:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    return None


def _started(pid: int) -> str | None:
    """When the process began, or `None` if it has ended."""
    if boot := _boot():
        # Ticks since boot. psutil adds the boot time, which moves when the clock is set.
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
        except OSError:
            return None
        return None if fields[0] in b"ZX" else f"{boot}:{int(fields[19])}"

    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except psutil.NoSuchProcess:
        return None
