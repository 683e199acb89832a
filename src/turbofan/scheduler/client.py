"""Sending a command to whichever process is the scheduler, from code that may block."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from turbofan.errors import Unavailable
from turbofan.protocol import blocking
from turbofan.protocol.messages import Call
from turbofan.scheduler.dialing import find_holder
from turbofan.store.database import Database

R = TypeVar("R")
Fallback = Callable[[Database, Call[Any]], Any]
"""Applies a command for which no scheduler is found."""

PATIENCE_S = 3.0
"""How long a client with no fallback waits for a scheduler to be there."""


class Client:
    def __init__(self, database: Database, fallback: Fallback | None = None) -> None:
        self._database = database
        self._fallback = fallback

    def call(self, command: Call[R]) -> R:
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                holder = find_holder(self._database)
                return blocking.call(holder.host, holder.port, holder.token, command)
            except OSError as error:
                if self._fallback:
                    result: R = self._fallback(self._database, command)
                    return result
                if time.monotonic() > deadline:
                    raise Unavailable(f"The scheduler does not answer: {error}.") from None
                time.sleep(0.1)
