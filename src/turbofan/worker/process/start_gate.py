"""Limits how many processes start at once, since starting takes a whole core for a moment.

A worker has one gate for all parses, and one for the tasks of each DAG file. So however many runs
and tasks a file has, those of another file share the cores with only a few of them.
"""

import asyncio
import os
import sys
import time

from turbofan.fair_semaphore import FairSemaphore

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
CHECK_S = 0.01


class StartGate:
    """Hands out permits to DAGs in rotation. A permit also ends when its process sleeps or takes
    long, so the gate delays tasks that wait or compute, and never limits how many of them run."""

    def __init__(self, patience_s: float) -> None:
        self._room = FairSemaphore(CORES + 1)
        self._patience_s = patience_s

    async def permit(self, dag_id: str | None) -> "Permit":
        await self._room.acquire(dag_id)
        return Permit(self._room, self._patience_s)


class Permit:
    def __init__(self, room: FairSemaphore, patience_s: float) -> None:
        self._room: FairSemaphore | None = room
        self._ends_at = time.monotonic() + patience_s
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(patience_s, self.end)

    @property
    def has_ended(self) -> bool:
        return self._room is None

    def follow(self, pid: int) -> None:
        if self._room:
            self._timer.cancel()
            self._timer = self._loop.call_later(CHECK_S, self._check, pid)

    def end(self) -> None:
        if self._room:
            self._timer.cancel()
            self._room.release()
            self._room = None

    def _check(self, pid: int) -> None:
        if time.monotonic() < self._ends_at and wants_cpu(pid):
            self.follow(pid)
        else:
            self.end()


def wants_cpu(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb", 0) as file:
            return file.read(64).rpartition(b")")[2].startswith(b" R")
    except OSError:
        return sys.platform != "linux"
