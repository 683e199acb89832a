"""Deleting the logs of deleted runs."""

import asyncio
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path


def discard_logs(folders: Iterable[Path]) -> None:
    """Delete folders off the loop, under other names so that a new run can take the old ones."""
    for folder in folders:
        with suppress(OSError):
            doomed = folder.rename(folder.with_name(f"deleted-{secrets.token_hex(8)}"))
            remove = partial(shutil.rmtree, doomed, ignore_errors=True)
            asyncio.get_running_loop().run_in_executor(None, remove)
