"""A semaphore at which the many waiters of one DAG do not keep another DAG waiting for them all."""

import asyncio
from collections import deque


class FairSemaphore:
    """Each place that becomes free goes to the next DAG in rotation, and to its oldest waiter."""

    def __init__(self, places: int) -> None:
        self._free = places
        self._waiting: dict[str | None, deque[asyncio.Future[None]]] = {}

    async def acquire(self, dag_id: str | None) -> None:
        if self._free:
            self._free -= 1
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(dag_id, deque()).append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # it was given a place just before
                self.release()
            raise

    def release(self) -> None:
        while self._waiting:
            dag_id = next(iter(self._waiting))
            waiters = self._waiting.pop(dag_id)
            waiter = waiters.popleft()
            if waiters:
                self._waiting[dag_id] = waiters
            if not waiter.cancelled():
                waiter.set_result(None)
                return
        self._free += 1
