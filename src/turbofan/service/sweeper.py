"""With `TURBOFAN_RETENTION_DAYS`, the server that schedules deletes what is older, every hour."""

import logging
import threading
from collections.abc import Iterator
from datetime import datetime, timedelta

from turbofan import clock
from turbofan.errors import Invalid, TurbofanError
from turbofan.operations import retention
from turbofan.protocol.commands import DeleteRuns
from turbofan.scheduler.client import Client
from turbofan.store import cleanup
from turbofan.store.database import Database

log = logging.getLogger(__name__)

INTERVAL_S = 3600
PAUSE_S = 0.2
"""Between batches, so that a large backlog leaves the store to the scheduler most of the time."""
MAX_DAYS = 36_500


class Sweeper:
    """Works in a thread of its own, and asks the scheduler to delete runs as any client does."""

    def __init__(self, database: Database, is_leading: threading.Event) -> None:
        days = database.settings.number("TURBOFAN_RETENTION_DAYS", 0)
        if days > MAX_DAYS:
            raise Invalid(f"TURBOFAN_RETENTION_DAYS must be at most {MAX_DAYS}. 0 keeps all.")
        self._is_leading = is_leading
        self._period = timedelta(days=days)
        self._database = database
        self._scheduler = Client(database)
        self._closed = threading.Event()
        if self._period:
            threading.Thread(target=self._keep_sweeping, name="retention", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _keep_sweeping(self) -> None:
        while self._is_leading.wait():
            try:
                self._sweep(clock.now() - self._period)
            except Exception as error:
                is_fault = not isinstance(error, TurbofanError)
                log.warning("Retention stopped until its next pass: %s", error, exc_info=is_fault)
            if self._closed.wait(min(INTERVAL_S, max(1, self._period.total_seconds()))):
                return

    def _sweep(self, cutoff: datetime) -> None:
        runs = self._paced(self._delete_runs(cutoff))
        rows = self._paced(self._delete_audit_entries(cutoff))
        rows += self._paced(retention.delete_leftovers(self._database, cutoff))
        if runs or rows:
            before = cutoff.isoformat(timespec="seconds")
            log.info(
                "Retention deleted %d runs and %d other rows from before %s", runs, rows, before
            )

    def _paced(self, batches: Iterator[int]) -> int:
        total = 0
        while self._is_leading.is_set() and (count := next(batches, 0)):
            total += count
            if self._closed.wait(PAUSE_S):
                break
        return total

    def _delete_runs(self, cutoff: datetime) -> Iterator[int]:
        def delete(dag_id: str, run_ids: tuple[str, ...]) -> None:
            self._scheduler.call(DeleteRuns(dag_id, run_ids))

        with self._database.read() as connection:
            dag_ids = cleanup.count_old_runs(connection, cutoff)
        for dag_id in dag_ids:
            try:
                yield from retention.delete_old_runs(self._database, delete, dag_id, cutoff)
            except TurbofanError as error:
                log.warning(
                    "Retention left old runs of DAG %r for its next pass: %s", dag_id, error
                )

    def _delete_audit_entries(self, cutoff: datetime) -> Iterator[int]:
        while True:
            with self._database.write() as connection:
                count = cleanup.delete_old_audit_entries(connection, cutoff)
            yield count
