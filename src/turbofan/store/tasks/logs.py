"""Logs that are kept in the store, and the local copies that readers use."""

import hashlib
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import Connection

from turbofan.home import Home
from turbofan.protocol.logs import AppendLog, read_chunk
from turbofan.protocol.work import InstanceKey
from turbofan.store.database import Database, insert
from turbofan.store.tables.logs import log_chunks
from turbofan.store.tables.runs import runs, task_instances

COPIES = "log-copies"
KEEP_COPY_S = 24 * 3600
CHUNKS_A_READ = 64


def append(connection: Connection, chunk: AppendLog) -> None:
    """Store a chunk, unless it is there already or its run has been deleted."""
    key = chunk.key
    run = connection.scalar(_run(key.dag_id, key.run_id))
    if run is not None:
        connection.execute(
            insert(connection, log_chunks).on_conflict_do_nothing(),
            {
                "run": run,
                "task_id": key.task_id,
                "map_index": key.map_index,
                "try_number": chunk.try_number,
                "name": chunk.name,
                "size": chunk.size,
                "data": chunk.data,
            },
        )


def log_file(
    database: Database, dag_id: str, run_id: str, task_id: str, map_index: int, try_number: int
) -> Path:
    """A local file with all that a try has logged so far. Call again to follow the log."""
    home = database.settings.home
    with database.read() as connection:
        chunks = connection.execute(
            sa.select(log_chunks.c.id, log_chunks.c.name, log_chunks.c.size)
            .where(
                log_chunks.c.run == _run(dag_id, run_id).scalar_subquery(),
                log_chunks.c.task_id == task_id,
                log_chunks.c.map_index == map_index,
                log_chunks.c.try_number == try_number,
            )
            .order_by(log_chunks.c.id)
        ).all()
        if not chunks:
            return home.log_file(dag_id, run_id, task_id, map_index, try_number)
        # Not named after the try, whose run may be deleted and made again under the same id.
        copy = home.path / COPIES / f"{hashlib.sha256(chunks[0].name.encode()).hexdigest()}.log"
        if not copy.exists():
            copy.parent.mkdir(exist_ok=True)
            _remove_unused(copy.parent)
        _extend(connection, copy, [(chunk.id, chunk.size) for chunk in chunks])
    return copy


def adopt_files(connection: Connection, home: Home) -> int:
    """Store the logs that are only in this home. Returns the number of chunks."""
    names = ("run", "task_id", "map_index", "try_number")
    stored = set(connection.execute(sa.select(*log_chunks.c[names]).distinct()))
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


def _extend(connection: Connection, copy: Path, sizes: Sequence[tuple[int, int]]) -> None:
    copy.touch()
    # Readers that race write the same bytes at the same offsets, so they need no lock.
    with copy.open("r+b") as file:
        present = os.fstat(file.fileno()).st_size
        offset = done = 0
        while done < len(sizes) and offset + sizes[done][1] <= present:
            offset += sizes[done][1]
            done += 1
        file.seek(offset)
        for start in range(done, len(sizes), CHUNKS_A_READ):
            ids = [id for id, _ in sizes[start : start + CHUNKS_A_READ]]
            query = sa.select(log_chunks.c.data).where(log_chunks.c.id.in_(ids))
            for data in connection.scalars(query.order_by(log_chunks.c.id)):
                file.write(zlib.decompress(data))


def _remove_unused(folder: Path) -> None:
    for copy in folder.iterdir():
        with suppress(FileNotFoundError):
            if copy.stat().st_mtime < time.time() - KEEP_COPY_S:
                copy.unlink()
