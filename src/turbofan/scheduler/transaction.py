"""One transaction of the scheduler: the core, the store and the time at which it all happens.

The core's changes are written to the store by `flush`, so until then the rows of runs and task
instances are behind memory. Handlers need not think of that. The loop flushes before it calls one,
or, for those that say `reads_runs=False`, right before their first query of such rows. The rows
of ordinary tasks then wait in a batch (`store/batch.py`) until a query needs them, or the commit.

The other parts of the scheduler cannot be reached from here. Code that needs one asks for it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Self

from sqlalchemy import Connection, event

from turbofan.core.engine import Engine
from turbofan.scheduler.connections import Envelope, KnownWorker
from turbofan.scheduler.faults import Blame
from turbofan.store.batch import Batch
from turbofan.store.database import Database
from turbofan.store.prepared import WATCHER

_CHANGED_BY_CORE = re.compile(r"\btask_instances\b|\bruns(?: AS |\.(?!(?:id|dag_id|run_id)\b))")
"""A run's names are stored when it is made, and never change."""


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
        self.batch = Batch(connection, Blame)
        self._flush = flush
        self._flushes_for_reads = False
        self._info = connection.info

    def __enter__(self) -> Self:
        """Watch the connection's statements. This needs `watch_queries`."""
        self._info[WATCHER] = self._before_statement
        return self

    def __exit__(self, *_: object) -> None:
        self._info.pop(WATCHER, None)
        self.batch.stop_holding()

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
        self.stop_watching_reads()
        self._flush(self)

    def flush_before_reading(self) -> None:
        """Flush only if a query reads what the core changes."""
        self._flushes_for_reads = True

    def stop_watching_reads(self) -> None:
        self._flushes_for_reads = False

    def _before_statement(self, sql: str) -> None:
        if self._flushes_for_reads and reads_what_core_changes(sql):
            self.flush()
        self.batch.write_for(sql)


def watch_queries(database: Database) -> None:
    if not event.contains(database.engine, "before_cursor_execute", _before_query):
        event.listen(database.engine, "before_cursor_execute", _before_query)


@lru_cache(1024)
def reads_what_core_changes(sql: str) -> bool:
    return "SELECT" in sql and bool(_CHANGED_BY_CORE.search(sql))


def _before_query(connection: Connection, cursor: object, sql: str, *_: object) -> None:
    if watcher := connection.info.get(WATCHER):
        watcher(sql)
