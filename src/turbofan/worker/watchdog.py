"""Kills a worker's tasks when it has had no contact with a scheduler for too long.

After the worker's lease has run out, the scheduler takes those tasks as lost and may start them on
another worker. They are killed shortly before that, so that no task runs twice at once.
"""

import asyncio
import logging
import math
import time

from turbofan.protocol.link import Link
from turbofan.protocol.work import WorkerInfo
from turbofan.settings import Settings
from turbofan.worker.process.zygote import Zygote

log = logging.getLogger(__name__)

SHARE = 0.85
"""The part of the lease after which tasks are killed. The rest is their time to die in."""


class Watchdog:
    """The zygote holds the deadline, so that it is kept even when the worker is frozen."""

    def __init__(self, settings: Settings, info: WorkerInfo, link: Link, zygote: Zygote) -> None:
        # On SQLite there is one machine, where the scheduler sees whether the worker lives.
        self._binds = info.kind == "remote" or settings.uses_postgres
        self._length_s = info.lease_s
        self._link = link
        self._zygote = zygote
        self._deadline = math.inf
        self._lapsed_at = -math.inf

    async def keep(self) -> None:
        await self._link.connected.wait()
        had_lapsed = False
        while self._binds:
            if (has_lapsed := self._has_lapsed()) and not had_lapsed:
                log.warning(
                    "No scheduler has answered for most of TURBOFAN_WORKER_LEASE_S (%g s). Running "
                    "tasks are killed, since one may soon try them again elsewhere.",
                    self._length_s,
                )
            had_lapsed = has_lapsed
            if self._due() != self._deadline:
                self.cover()
            await asyncio.sleep(min(self._length_s / 20, 1))

    def cover(self) -> None:
        """Put a process that is about to get a job under the deadline, even one that has passed."""
        if self._binds and (self._has_lapsed() or self._due() != self._deadline):
            self._deadline = self._due()
            self._zygote.kill_children_at(self._deadline)

    def has_lapsed_since(self, moment: float) -> bool:
        return self._has_lapsed() or self._lapsed_at > moment

    def _due(self) -> float:
        return self._link.confirmed_at + self._length_s * SHARE

    def _has_lapsed(self) -> bool:
        if time.monotonic() < self._deadline:
            return False
        self._lapsed_at = self._deadline
        return True
