"""Runs one of Airflow's bundle classes, once, in a child of the zygote."""

import os
import shutil
import socket
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec

from turbofan.bridge import sdk
from turbofan.protocol.bundles import Fetch, Fetched


def main(sock: socket.socket) -> None:
    with Connection(sock.detach()) as worker:
        request = msgspec.msgpack.decode(worker.recv_bytes(), type=Fetch)
        try:
            fetched = _fetch(request)
        except Exception as error:
            fetched = Fetched(error=_explain(error))
        worker.send_bytes(msgspec.msgpack.encode(fetched))


def _fetch(request: Fetch) -> Fetched:
    os.environ["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH"] = request.storage
    os.environ["GIT_TERMINAL_PROMPT"] = "0"
    from turbofan.bridge.sdk import import_string

    bundle_class = import_string(request.classpath)
    bundle = bundle_class(name=request.name, version=request.version, **request.kwargs)
    with bundle.lock():
        if hasattr(bundle, "bare_repo_path"):
            _protect_clone(bundle)
        if request.version is None or request.record is None:
            return _newest(bundle)
        record = Path(request.record)
        if not (folder := record.read_text()) or not os.path.isdir(folder):
            # Airflow would take what an interrupted checkout left for a whole one.
            shutil.rmtree(bundle.versions_dir / request.version, ignore_errors=True)
            bundle.initialize()
            record.write_text(folder := _folder(bundle))
        return Fetched(folder, request.version)


class _FetchFailed(Exception):
    """The clone is sound, so the fault is with the remote or the way to it."""


def _protect_clone(bundle: Any) -> None:
    """Keep the git bundle's `initialize()` from deleting its clone when a fetch fails.

    Airflow initializes once and then refreshes. Here each fetch has a process of its own, so that
    it can be killed and gets the Connection of the moment, and so each must initialize.
    """
    from git import GitCommandError

    # Left by a git that was killed. No other is running, since we hold the bundle's lock.
    for git_folder in (bundle.bare_repo_path, bundle.base_dir / "tracking_repo" / ".git"):
        for lock in (*git_folder.glob("*.lock"), *git_folder.glob("refs/**/*.lock")):
            lock.unlink()

    def fetch_or_keep(fetch: Callable[[], None]) -> None:
        try:
            fetch()
        except GitCommandError as error:
            # If the clone is damaged this raises, and the bundle then makes a new one.
            bundle.bare_repo.git.fsck("--connectivity-only", "--no-dangling")
            raise _FetchFailed from error

    sdk.wrap_git_fetch(bundle, lambda fetch: partial(fetch_or_keep, fetch))


def _newest(bundle: Any) -> Fetched:
    from airflow.dag_processing.bundles.base import unpack_bundle_version

    try:
        bundle.initialize()
        bundle.refresh()
    except _FetchFailed:
        raise
    except Exception:
        # A git that was killed may have left half a checkout. It is made again without a fetch.
        shutil.rmtree(bundle.base_dir / "tracking_repo", ignore_errors=True)
        raise
    version = None
    if bundle.supports_versioning:
        with warnings.catch_warnings(action="ignore"):
            version, _ = unpack_bundle_version(bundle.get_current_version(), bundle)
    return Fetched(_folder(bundle), version)


def _folder(bundle: Any) -> str:
    if not bundle.path.is_dir():
        raise FileNotFoundError(f"it has no folder {bundle.path}; check its kwargs, such as subdir")
    return str(bundle.path)


def _explain(error: BaseException) -> str:
    """The first cause, since the git bundle wraps git's own words in a general error."""
    while error.__cause__:
        error = error.__cause__
    said = str(getattr(error, "stderr", "")).strip().removeprefix("stderr: ").strip("'")
    return " ".join((said or f"{type(error).__name__}: {error}").split())
