"""Sending a command to whichever process is the scheduler, from code that may block."""

import asyncio
import time
from typing import TypeVar

from turbofan.errors import Unavailable
from turbofan.protocol import blocking
from turbofan.protocol.messages import Call
from turbofan.scheduler.dialing import find_holder
from turbofan.store.database import Database

R = TypeVar("R")

PATIENCE_S = 3.0
"""How long a client with no fallback waits for a scheduler to be there."""


class Client:
    def __init__(self, database: Database, embed: bool = True) -> None:
        """With `embed`, a command that finds no scheduler is applied by one of its own."""
        self._database = database
        self._embed = embed

    def call(self, command: Call[R]) -> R:
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                holder = find_holder(self._database)
                return blocking.call(holder.host, holder.port, holder.token, command)
            except OSError as error:
                if self._embed:
                    from turbofan.scheduler import embedded
                    from turbofan.worker.planner import StandalonePlanner

                    return asyncio.run(embedded.call(self._database, StandalonePlanner, command))
                if time.monotonic() > deadline:
                    raise Unavailable(f"The scheduler does not answer: {error}.") from None
                time.sleep(0.1)
