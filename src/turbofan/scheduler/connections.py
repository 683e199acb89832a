"""Who is connected to the scheduler, and the messages that they have sent."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from turbofan.protocol.channel import Channel
from turbofan.protocol.messages import Call
from turbofan.protocol.secrets import LookedUp
from turbofan.protocol.work import Planned, WorkerInfo
from turbofan.store.cluster.workers import OwnDags


@dataclass(eq=False)
class Sender:
    """One connection to the scheduler."""

    channel: Channel
    worker: KnownWorker | None = None
    is_open: bool = True
    caught_up: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the scheduler has reached the messages that made it stop reading."""


@dataclass(eq=False)
class KnownWorker:
    """A worker that has said Hello, and has not left or been lost since."""

    info: WorkerInfo
    own_dags: OwnDags = field(default_factory=dict)
    sender: Sender | None = None
    """`None` while it is not connected."""
    draining: bool = False
    seen_at: float = field(default_factory=time.monotonic)
    is_being_cleaned_up: bool = False
    """It has died, and the processes that it left are being killed."""

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def takes_work(self) -> bool:
        return self.sender is not None and not self.draining


@dataclass(eq=False, slots=True)
class Envelope:
    """A message, with where its reply goes."""

    sender: Sender
    id: int
    message: Call[Any]
    plans: dict[object, Planned] = field(default_factory=dict)
    """What timetables have answered for this message."""
    looked_up: LookedUp | None = None
    """What the server's secrets backend has answered for it."""
