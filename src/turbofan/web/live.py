"""Tells browsers when to refresh, at a pace that leaves the machine to the scheduler."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field

from turbofan.errors import Unavailable
from turbofan.store.cluster import lease
from turbofan.store.database import Database
from turbofan.store.queries.overview import run_revisions

POLL_S = 0.25
CPU_SHARE = 0.1
"""Of one core, for all browsers together. When refreshes cost more, they come less often."""
LONGEST_WAIT_S = 15
"""Some things change with no commit, such as a worker leaving, so every page refreshes by then."""


@dataclass(eq=False)
class _Listener:
    run: int | None
    seen: int
    told_at: float = field(default_factory=time.monotonic)
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class Feed:
    """One poller serves every browser, and runs only while there is one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: set[_Listener] = set()
        self._poller: asyncio.Task[None] | None = None
        self._charged_s = 0.0
        self._closed = False

    def charge(self, seconds: float) -> None:
        """Count time that the scheduler spent on a page."""
        self._charged_s += seconds

    def close(self) -> None:
        """End every stream, so that a server that is stopping need not wait for them."""
        self._closed = True
        for listener in self._listeners:
            listener.wake.set()

    async def events(self, run: int | None, seen: int) -> AsyncIterator[str]:
        """An event for each change since revision `seen`, in one run or else in anything."""
        listener = _Listener(run, seen)
        self._listeners.add(listener)
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            yield ": listening\n\n"
            while not self._closed:
                await listener.wake.wait()
                listener.wake.clear()
                if not self._closed:
                    yield f"data: {listener.seen}\n\n"
        finally:
            self._listeners.discard(listener)

    async def _poll(self) -> None:
        told_at, spent = time.monotonic(), self._spent_s()
        while self._listeners:
            await asyncio.sleep(POLL_S)
            now = time.monotonic()
            if now - told_at < min((self._spent_s() - spent) / CPU_SHARE, LONGEST_WAIT_S):
                continue
            told_at, spent = now, self._spent_s()
            with suppress(Unavailable):
                await self._tell(now)

    async def _tell(self, now: float) -> None:
        listeners = list(self._listeners)
        watched = {listener.run for listener in listeners if listener.run is not None}
        revision, of_run = await asyncio.to_thread(self._read, watched)
        for listener in listeners:
            changed_at = revision if listener.run is None else of_run.get(listener.run, revision)
            if changed_at > listener.seen or now - listener.told_at >= LONGEST_WAIT_S:
                listener.seen, listener.told_at = revision, now
                listener.wake.set()

    def _read(self, watched: set[int]) -> tuple[int, dict[int, int]]:
        with self._database.read() as connection:
            of_run = run_revisions(connection, watched) if watched else {}
            return lease.read(connection).revision, of_run

    def _spent_s(self) -> float:
        return time.process_time() + self._charged_s
