"""Notice of changes in a set of folders. It is only a hint: the caller looks for itself."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable

import watchfiles

log = logging.getLogger(__name__)

STEP_MS = 200
"""How often the watching thread wakes, and how long a burst of changes must have been over."""
LONGEST_BURST_MS = 600
POLL_S = 1.0

# It logs every batch of changes, wanted or not.
logging.getLogger("watchfiles").setLevel(logging.WARNING)


class FolderWatcher:
    def __init__(self, matters: Callable[[str], bool], notify: Callable[[], None]) -> None:
        self._matters = matters
        self._notify = notify
        self._folders: dict[str, int] = {}
        self._task: asyncio.Task[None] | None = None

    def watch(self, folders: Iterable[str]) -> None:
        """Watch these, without their subfolders, in place of the ones before."""
        # A folder that was replaced under its old name needs a new watch.
        wanted = {folder: inode for folder in folders if (inode := _inode(folder))}
        if wanted != self._folders:
            self.close()
            self._folders = wanted
            self._task = asyncio.create_task(self._run(list(wanted)))

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self, folders: list[str]) -> None:
        # This runs once the watch is in place, and covers what changed before it.
        asyncio.get_running_loop().call_soon(self._notify)
        try:
            async for changes in watchfiles.awatch(
                *folders,
                watch_filter=None,
                recursive=False,
                step=STEP_MS,
                debounce=LONGEST_BURST_MS,
                ignore_permission_denied=True,
            ):
                paths = {path for _, path in changes}
                # A watch ends with its folder, and a new folder may get the old one's inode.
                if not paths.isdisjoint(folders):
                    self._folders = {}
                    self._notify()
                elif any(map(self._matters, paths)):
                    self._notify()
        except FileNotFoundError:
            self._folders = {}
            self._notify()
        except (OSError, RuntimeError) as error:
            log.warning("Cannot watch for edits, so looking every %g s: %s", POLL_S, error)
            while True:
                await asyncio.sleep(POLL_S)
                self._notify()


def _inode(folder: str) -> int | None:
    try:
        return os.stat(folder).st_ino
    except OSError:
        return None
