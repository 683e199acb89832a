"""One transaction of the scheduler: the core, the store and the time at which it all happens.

The core's changes are written to the store by `flush`, so until then the rows of runs and task
instances are behind memory. Handlers need not think of that: `handlers.py` flushes before it calls
one. The other parts of the scheduler cannot be reached from here. Code that needs one asks for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from turbofan.core.engine import Engine
from turbofan.scheduler.connections import Envelope, KnownWorker
from turbofan.store.database import Database


@dataclass(frozen=True, slots=True)
class SchedulerOptions:
    serving: bool
    """This is a `turbofan serve`, and not a command that schedules because nobody else does."""
    uses_schedules: bool
    clears_state_on_success: bool


class Transaction:
    def __init__(
        self,
        engine: Engine,
        database: Database,
        options: SchedulerOptions,
        connection: Connection,
        now: datetime,
        revision: int,
        flush: Callable[["Transaction"], None],
    ) -> None:
        self.engine = engine
        self.settings = database.settings
        self.cipher = database.cipher
        self.options = options
        self.connection = connection
        self.now = now
        self.revision = revision
        self.envelope: Envelope | None = None
        """The message that is being handled."""
        self.changed = False
        self.after_commit: list[Callable[[], object]] = []
        self._flush = flush

    @property
    def worker(self) -> KnownWorker | None:
        """The worker that sent the message that is being handled."""
        return self.envelope.sender.worker if self.envelope else None

    @property
    def actor(self) -> str | None:
        """The id of that worker, if it is a `turbofan run`."""
        worker = self.worker
        return worker.id if worker and worker.info.kind == "run" else None

    def flush(self) -> None:
        """Let the core settle, and write its changes. This makes it forget the finished runs."""
        self._flush(self)
