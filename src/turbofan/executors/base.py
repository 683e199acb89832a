"""Handing attempts to workers that the scheduler does not choose itself."""

from typing import Protocol

from turbofan.protocol.work import Start


class Executor(Protocol):
    """Delivery may repeat or lose an order: the claim guards one, and resending the other."""

    def send(self, start: Start) -> None:
        """Never blocks or raises."""

    def close(self) -> None: ...
