"""Logs in the store or the remote log store, and the local copies that readers use."""

import hashlib
import os
import tempfile
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import Connection

from turbofan.errors import Unavailable
from turbofan.home import Home
from turbofan.protocol.logs import AppendLog, read_chunk
from turbofan.protocol.work import InstanceKey
from turbofan.store import batch
from turbofan.store.database import Database
from turbofan.store.tables.logs import log_chunks
from turbofan.store.tables.logs import remote_logs as remote_logs_table
from turbofan.store.tables.runs import runs, task_instances
from turbofan.store.tasks import remote_logs
from turbofan.store.tasks.log_store import log_store

COPIES = "log-copies"
KEEP_COPY_S = 24 * 3600
SWEEP_S = 600
CHUNKS_A_READ = 64


def append(connection: Connection, chunk: AppendLog, run: int | None = None) -> None:
    """Store a chunk, unless it is there already or its run has been deleted.

    `run` is the primary key of its run, from a caller that knows it.
    """
    key = chunk.key
    if run := run or connection.scalar(_run(key.dag_id, key.run_id)):
        row = {
            "run": run,
            "task_id": key.task_id,
            "map_index": key.map_index,
            "try_number": chunk.try_number,
            "name": chunk.name,
            "size": chunk.size,
            "data": chunk.data,
        }
        batch.append(connection, log_chunks, [row])


def log_file(
    database: Database, dag_id: str, run_id: str, task_id: str, map_index: int, try_number: int
) -> Path:
    """A local file with all that a try has logged so far. Call again to follow the log."""
    home, within_run = database.settings.home, (task_id, map_index, try_number)
    while True:
        with database.read() as connection:
            run = connection.scalar(_run(dag_id, run_id)) or 0
            place = remote_logs.find(connection, run, *within_run)
            chunks = connection.execute(
                sa.select(log_chunks.c.id, log_chunks.c.name, log_chunks.c.size)
                .where(*remote_logs.of_try(log_chunks, run, *within_run))
                .order_by(log_chunks.c.id)
            ).all()
            if not chunks and not place:
                return home.log_file(dag_id, run_id, *within_run)
            # Not named after the try, whose run may be deleted and made again under the same id.
            name = place.digest if place else hashlib.sha256(chunks[0].name.encode()).hexdigest()
            copy = home.path / COPIES / f"{name}.log"
            if not copy.exists():
                copy.parent.mkdir(exist_ok=True)
                _remove_unused(copy.parent, int(time.time() // SWEEP_S))
            if copy.exists() or not place:
                sizes = [(chunk.id, chunk.size) for chunk in chunks]
                _extend(connection, copy, place.size if place else 0, sizes)
                return copy
        # Outside the transaction, since it may take long.
        _download(database, place, copy)


def adopt_files(connection: Connection, home: Home) -> int:
    """Store the logs that are only in this home. Returns the number of chunks."""
    names = ("run", "task_id", "map_index", "try_number")
    tables = (log_chunks, remote_logs_table)
    stored = set(connection.execute(sa.union(*(sa.select(*table.c[names]) for table in tables))))
    instances = sa.select(runs.c.dag_id, runs.c.run_id, *task_instances.c[names])
    count = 0
    for dag_id, run_id, run, task_id, index, tries in connection.execute(
        instances.select_from(task_instances.join(runs))
    ):
        key = InstanceKey(dag_id, run_id, task_id, index)
        for number in range(1, tries + 1):
            path = home.log_file(dag_id, run_id, task_id, index, number)
            if (run, task_id, index, number) not in stored and path.exists():
                with path.open("rb") as file:
                    while lines := read_chunk(file):
                        append(connection, AppendLog.of(key, number, lines))
                        count += 1
    return count


def _run(dag_id: str, run_id: str) -> sa.Select[int]:
    return sa.select(runs.c.id).where(runs.c.dag_id == dag_id, runs.c.run_id == run_id)


def _download(database: Database, place: remote_logs.LogLocation, copy: Path) -> None:
    with tempfile.NamedTemporaryFile(dir=copy.parent) as draft:
        log_store(database).download(place.path, Path(draft.name))
        draft.seek(place.start)
        lines = draft.read(place.size)
        if hashlib.sha256(lines).hexdigest() != place.digest:
            raise Unavailable(
                f"The log {place.path} cannot be read from the remote log store, or was changed or "
                "deleted there. Check [logging] remote_base_log_folder and the Connection."
            )
        draft.seek(0)
        draft.write(lines)
        draft.truncate()
        with suppress(FileExistsError):
            os.link(draft.name, copy)


def _extend(
    connection: Connection, copy: Path, offset: int, sizes: Sequence[tuple[int, int]]
) -> None:
    copy.touch()
    # Readers that race write the same bytes at the same offsets, so they need no lock.
    with copy.open("r+b") as file:
        present = os.fstat(file.fileno()).st_size
        done = 0
        while done < len(sizes) and offset + sizes[done][1] <= present:
            offset += sizes[done][1]
            done += 1
        file.seek(offset)
        for start in range(done, len(sizes), CHUNKS_A_READ):
            ids = [id for id, _ in sizes[start : start + CHUNKS_A_READ]]
            query = sa.select(log_chunks.c.data).where(log_chunks.c.id.in_(ids))
            for data in connection.scalars(query.order_by(log_chunks.c.id)):
                file.write(zlib.decompress(data))


@lru_cache(1)
def _remove_unused(folder: Path, _period: int) -> None:
    """Once in each period, since the folder can hold a day's logs."""
    for copy in folder.iterdir():
        with suppress(FileNotFoundError):
            if copy.stat().st_mtime < time.time() - KEEP_COPY_S:
                copy.unlink()
