"""Which checkouts of a bundle exist and are in use, for all the processes of a machine.

Each version has a record: a file that names the checkout's folder once that is whole. Whoever
uses the version holds a shared lock on the record, and its time is that of the last use.
"""

import fcntl
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote


class Hold:
    """Keeps a version from being removed, until `release` or the end of this process."""

    def __init__(self, storage: Path, version: str) -> None:
        self.record = storage / "records" / quote(version, safe="")
        self.record.parent.mkdir(parents=True, exist_ok=True)
        while True:
            self._descriptor = os.open(self.record, os.O_RDWR | os.O_CREAT, 0o644)
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)
            if os.fstat(self._descriptor).st_nlink:
                return
            os.close(self._descriptor)  # It was removed between the open and the lock.

    def folder(self) -> Path | None:
        name = os.fsdecode(os.pread(self._descriptor, 4096, 0))
        return Path(name) if name and os.path.isdir(name) else None

    def release(self) -> None:
        os.utime(self._descriptor)
        os.close(self._descriptor)


def remove_unused(storage: Path, name: str, keep: int, unused_s: float) -> None:
    """Remove the versions that nobody has used for a while, but for the `keep` last used."""
    used_at = {}
    for record in storage.glob("records/*"):
        with suppress(FileNotFoundError):
            used_at[record] = record.stat().st_mtime
    for record in sorted(used_at, key=used_at.__getitem__, reverse=True)[keep:]:
        if used_at[record] <= time.time() - unused_s:
            _remove(record, storage / name / "versions" / unquote(record.name), storage)
    for trash in storage.glob("trash-*"):
        shutil.rmtree(trash, ignore_errors=True)


def _remove(record: Path, checkout: Path, storage: Path) -> None:
    with suppress(BlockingIOError, FileNotFoundError), record.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(file.fileno()).st_nlink:
            # Moved now and deleted later, since an event loop may be waiting for this lock.
            with suppress(FileNotFoundError):
                checkout.rename(Path(tempfile.mkdtemp(prefix="trash-", dir=storage), "checkout"))
            record.unlink()
