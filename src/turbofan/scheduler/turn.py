"""A turn is one transaction of the scheduler. Messages are handled in it, by their type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection

from turbofan.core.engine import Engine
from turbofan.core.model import Instance, Run
from turbofan.protocol.channel import Channel
from turbofan.protocol.messages import Call
from turbofan.protocol.work import Planned
from turbofan.scheduler.sdk.xcom_cache import Sequences
from turbofan.settings import Settings
from turbofan.store.database import Database

if TYPE_CHECKING:
    from turbofan.scheduler.state import State
    from turbofan.scheduler.workers.roster import Worker

Handler = TypeVar("Handler", bound=Callable[..., Any])

HANDLERS: dict[type[Call[Any]], Callable[[Turn, Any], Any]] = {}
READ_ONLY: set[type[Call[Any]]] = set()


def handles(kind: type[Call[Any]], *, read_only: bool = False) -> Callable[[Handler], Handler]:
    """Register a handler. One that raises a `TurbofanError` must not have changed anything."""

    def register(handler: Handler) -> Handler:
        HANDLERS[kind] = handler
        if read_only:
            READ_ONLY.add(kind)
        return handler

    return register


@dataclass(eq=False)
class Sender:
    """One connection to the scheduler."""

    channel: Channel
    worker: Worker | None = None
    is_open: bool = True


@dataclass(eq=False, slots=True)
class Envelope:
    sender: Sender
    id: int
    message: Call[Any]
    plans: dict[object, Planned] = field(default_factory=dict)
    """What timetables have answered for this message."""


class NotYet(Exception):
    """The handler has put its envelope aside, and will be called with it again."""


@dataclass(frozen=True, slots=True)
class Caller:
    """The attempt, trigger or callback behind an SDK request."""

    attempt_id: str
    run: Run
    task_id: str
    map_index: int
    instance: Instance | None
    """`None` for a callback."""


class Turn:
    def __init__(
        self, state: State, connection: Connection, now: datetime, flush: Callable[[Turn], None]
    ) -> None:
        self.state = state
        self.connection = connection
        self.now = now
        self.revision = state.revision + 1
        self.envelope: Envelope | None = None
        """The message in hand."""
        self.changed = False
        self.after_commit: list[Callable[[], object]] = []
        self._flush = flush

    @property
    def engine(self) -> Engine:
        return self.state.engine

    @property
    def database(self) -> Database:
        return self.state.database

    @property
    def settings(self) -> Settings:
        return self.state.database.settings

    @property
    def sequences(self) -> Sequences:
        return self.state.sequences

    @property
    def worker(self) -> Worker | None:
        """The worker that sent the message in hand."""
        return self.envelope.sender.worker if self.envelope else None

    @property
    def actor(self) -> str | None:
        """The id of that worker, if it is a `turbofan run`."""
        worker = self.worker
        return worker.id if worker and worker.info.kind == "run" else None

    def flush(self) -> None:
        """Let the core settle and write its changes, so that queries in this turn see them."""
        self._flush(self)
