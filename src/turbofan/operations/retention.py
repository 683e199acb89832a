"""Deleting what is old: for `turbofan db clean`, and for a server that has a retention period.

All of it goes in small transactions, between which the scheduler has its turns.
"""

from collections.abc import Callable, Iterator
from datetime import datetime

from turbofan import clock
from turbofan.errors import Conflict, NotFound
from turbofan.store import cleanup
from turbofan.store.database import Database

RUNS_A_BATCH = 50


def delete_old_runs(
    database: Database,
    delete: Callable[[str, tuple[str, ...]], object],
    dag_id: str,
    cutoff: datetime,
    batch_size: int = RUNS_A_BATCH,
) -> Iterator[int]:
    """`delete` has the scheduler delete some runs of a DAG. Yields the size of each batch."""
    refused: tuple[str, ...] = ()
    while True:
        with database.read() as connection:
            batch = cleanup.old_runs(connection, dag_id, cutoff, batch_size)
        if not batch:
            return
        try:
            delete(dag_id, batch)
        except (Conflict, NotFound):
            # One was cleared or deleted just now, and so is not in the next batch.
            if batch == refused:
                raise
            refused = batch
        else:
            yield len(batch)


def delete_leftovers(database: Database, cutoff: datetime) -> Iterator[int]:
    """What belongs to no run. Yields the number of rows in each batch."""
    while True:
        with database.write() as connection:
            count = cleanup.delete_leftovers(connection, cutoff, clock.now())
        if not count:
            return
        yield count
