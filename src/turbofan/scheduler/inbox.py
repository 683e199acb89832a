"""What waits for the scheduler's next transaction."""

import asyncio
from collections import deque
from collections.abc import Callable

from turbofan.scheduler.connections import Envelope, Sender
from turbofan.scheduler.transaction import Transaction

Job = Callable[[Transaction], None]


class NotYet(Exception):
    """The handler has put its envelope aside, and will be called with it again."""


class Inbox:
    def __init__(self) -> None:
        self.items: deque[Envelope | Job] = deque()
        self.wake = asyncio.Event()
        self._held: list[Envelope] = []

    def submit(self, item: Envelope | Job) -> None:
        self.items.append(item)
        self.wake.set()

    def hold(self, envelope: Envelope) -> None:
        """Put a message aside until a run or a callback ends."""
        self._held.append(envelope)

    def release_held(self) -> None:
        held, self._held = self._held, []
        for envelope in held:
            self.submit(envelope)

    def drop_held(self, sender: Sender) -> None:
        self._held = [envelope for envelope in self._held if envelope.sender is not sender]
