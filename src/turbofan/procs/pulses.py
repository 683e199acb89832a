"""Signs of life that the three processes of one server show each other.

Each writes the time into its own place in a small piece of shared memory, once a second. Reading
needs nobody's help, so it works when the writer is stuck.
"""

import asyncio
import mmap
import os
import tempfile
import time
from enum import IntEnum

from turbofan.errors import Invalid
from turbofan.settings import Settings

BEAT_S = 1.0
LATE_S = 15.0


def hang_timeout_s(settings: Settings) -> float:
    """How long one of Turbofan's own processes may be silent before it is replaced."""
    timeout_s = settings.number("TURBOFAN_HANG_TIMEOUT_S", 60)
    if timeout_s < 4 * BEAT_S:
        raise Invalid(f"TURBOFAN_HANG_TIMEOUT_S must be at least 4, not {timeout_s:g}.")
    return timeout_s


class Pulse(IntEnum):
    SCHEDULER = 0
    """Comes from a thread, so it goes on through a long turn of the scheduler."""
    WORKER = 1
    WEB = 2
    STOPPING = 3
    """Written once, when the server is told to stop."""


class Pulses:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._times = memoryview(mmap.mmap(descriptor, 0)).cast("d")

    @classmethod
    def create(cls) -> "Pulses":
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(bytes(8 * len(Pulse)))
            return cls(os.dup(file.fileno()))

    def beat(self, pulse: Pulse) -> None:
        self._times[pulse] = time.monotonic()

    def reset(self, pulse: Pulse) -> None:
        self._times[pulse] = 0.0

    def last(self, pulse: Pulse) -> float:
        """The monotonic time of the last beat, or 0 before the first."""
        return self._times[pulse]

    def is_late(self, pulse: Pulse, after_s: float = LATE_S) -> bool:
        """False before the first beat."""
        return 0 < self.last(pulse) < time.monotonic() - after_s

    async def keep_beating(self, pulse: Pulse) -> None:
        while True:
            self.beat(pulse)
            await asyncio.sleep(BEAT_S)

    async def until_silent(self, pulse: Pulse, timeout_s: float) -> None:
        """Counts its own checks and not the time, which also passes while all are paused."""
        seen, misses = 0.0, 0
        while misses * BEAT_S < timeout_s:
            await asyncio.sleep(BEAT_S)
            misses = misses + 1 if seen and seen == self.last(pulse) else 0
            seen = self.last(pulse)
