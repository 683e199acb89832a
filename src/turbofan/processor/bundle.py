"""Keeps one bundle's files in step with its folder."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from turbofan.core.spec import DagSource
from turbofan.errors import TurbofanError
from turbofan.processor import discovery
from turbofan.processor.parses import ParseQueue
from turbofan.processor.served import ServedFile, Stamp, stamp_of
from turbofan.processor.watch import FolderWatcher
from turbofan.protocol.dags import SyncBundle
from turbofan.protocol.link import Link
from turbofan.settings import Settings
from turbofan.worker.bundles.bundles import Bundles, Checkout

log = logging.getLogger(__name__)

MAX_EDITS = 20
"""More changes at once are a deployment, which a person's next edit should not wait for."""
SHORTEST_REST_S = 0.05
REST_PER_SCAN = 5
"""Scans take at most a fifth of the time, however often files change."""


@dataclass(frozen=True)
class Bundle:
    name: str
    refresh_interval_s: float = math.inf
    local_path: Path | None = None
    is_configured: bool = True
    """Airflow's settings list it, so any worker can find it by its name."""


@dataclass(frozen=True)
class _Scan:
    files: dict[str, Stamp | None]
    folders: list[str]
    changed: dict[ServedFile, str]
    """For each file with an input that has changed since its parse, that input."""


class BundleSync:
    def __init__(
        self,
        bundle: Bundle,
        settings: Settings,
        link: Link,
        checkouts: Bundles,
        queue: ParseQueue,
        interval_s: float,
        on_dropped: Callable[[frozenset[str]], None],
    ) -> None:
        self.files: dict[str, ServedFile] = {}
        self._bundle = bundle
        self._settings = settings
        self._link = link
        self._checkouts = checkouts
        self._queue = queue
        self._interval_s = interval_s
        self._on_dropped = on_dropped
        self._checkout = Checkout(None, bundle.local_path) if bundle.local_path else None
        self._fetch_error: str | None = None
        self._parse_error: str | None = None
        self._reported: SyncBundle | None = None
        self._verdicts: dict[str, tuple[Stamp | None, bool]] = {}
        self._watched: set[str] = set()
        self._folders: set[str] = set()
        self._own_folders: set[str] = set()
        self._wake = asyncio.Event()
        self._watcher = FolderWatcher(self._matters, self._wake.set)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_in_step())
                if not self._bundle.local_path:
                    group.create_task(self._keep_fetching())
        finally:
            self._watcher.close()

    def parsed(self, file: ServedFile) -> None:
        """Start to watch what a parse read."""
        self._watched |= file.watched
        if file.outdated or self._parse_error or not file.folders <= self._folders:
            self._parse_error = None
            self._folders |= file.folders
            self._wake.set()

    def cannot_parse(self, error: TurbofanError) -> None:
        """The fault is the machine's and not a file's, so the DAGs stay as they are."""
        self._parse_error = str(error)
        self._wake.set()

    async def _keep_fetching(self) -> None:
        while True:
            try:
                self._checkout = await self._checkouts.refresh(self._bundle.name)
                self._fetch_error = None
            except TurbofanError as error:
                self._fetch_error = str(error)
            # An unchanged version is reported too, so that the time of the refresh shows.
            self._reported = None if not self._fetch_error else self._reported
            self._wake.set()
            retry_s = self._interval_s if self._fetch_error else math.inf
            await asyncio.sleep(max(1, min(self._bundle.refresh_interval_s, retry_s)))

    async def _keep_in_step(self) -> None:
        """The timed pass also serves file systems that send no notice of a change."""
        lookups_at = time.monotonic() + self._interval_s
        while True:
            self._wake.clear()
            started_at = time.monotonic()
            next_at = await self._sync()
            rest_s = min(1.0, (time.monotonic() - started_at) * REST_PER_SCAN)
            if time.monotonic() >= lookups_at:
                await self._check_lookups()
                lookups_at = time.monotonic() + self._interval_s
            await asyncio.sleep(max(SHORTEST_REST_S, rest_s))
            with suppress(TimeoutError):
                async with asyncio.timeout(min(next_at, lookups_at) - time.monotonic()):
                    await self._wake.wait()

    async def _sync(self) -> float:
        """Returns when the next file is due."""
        if (checkout := self._checkout) is None:
            if self._fetch_error:
                self._report(None, None, self._fetch_error)
            return math.inf
        idle = [file for file in self.files.values() if file not in self._queue]
        try:
            scan = await asyncio.to_thread(self._scan, checkout.folder, idle)
        except TurbofanError as error:
            self._report(checkout.version, None, str(error))
            self._watch(checkout.folder, [*self._own_folders, os.path.realpath(checkout.folder)])
            return math.inf
        stamps = {(name, file.stamp) for name, file in self.files.items()}
        edits = len(scan.files.items() - stamps)
        self._report(checkout.version, tuple(scan.files), self._fetch_error or self._parse_error)
        for name in self.files.keys() - scan.files.keys():
            self._queue.remove(gone := self.files.pop(name))
            self._on_dropped(gone.dag_ids)
        root = None if self._bundle.is_configured else str(checkout.folder)
        next_at, now = math.inf, time.monotonic()
        for name, stamp in scan.files.items():
            source = DagSource(self._bundle.name, name, checkout.version, root)
            if (file := self.files.get(name)) is None:
                file = self.files[name] = ServedFile(source, stamp)
                self._queue.add(file, edited=edits <= MAX_EDITS)
            elif file.source != source or file.stamp != stamp:
                is_edit = file.source == source and edits <= MAX_EDITS
                file.source, file.stamp = source, stamp
                self._queue.remove(file)
                self._queue.add(file, edited=is_edit)
            elif file in scan.changed and file not in self._queue:
                if (rests_until := file.rests_until(scan.changed[file], self._interval_s)) > now:
                    next_at = min(next_at, rests_until)
                else:
                    self._queue.add(file, edited=len(scan.changed) <= MAX_EDITS)
            elif file.due_at is not None and file not in self._queue:
                if file.due_at <= now:
                    self._queue.add(file)
                else:
                    # Files fall due one by one, and each pass looks at them all.
                    next_at = min(next_at, max(file.due_at, now + self._interval_s / 4))
        self._watch(checkout.folder, scan.folders)
        return next_at

    def _scan(self, root: Path, idle: list[ServedFile]) -> _Scan:
        listing = discovery.list_files(root, self._settings)
        verdicts = {}
        for name in listing.files:
            stamp = stamp_of(root / name)
            known = self._verdicts.get(name)
            if known is None or known[0] != stamp:
                known = stamp, discovery.might_hold_dags(root / name, self._settings)
            verdicts[name] = known
        self._verdicts = verdicts
        return _Scan(
            {name: stamp for name, (stamp, has_dags) in verdicts.items() if has_dags},
            [str(folder) for folder in listing.folders],
            {f: path for f in idle if (inputs := f.inputs) and (path := inputs.changed_path())},
        )

    async def _check_lookups(self) -> None:
        """Reading a Variable or a Connection again costs far less than a parse."""
        for file in list(self.files.values()):
            if file.inputs and file.inputs.lookups and file not in self._queue:
                with suppress(TurbofanError):
                    if await file.inputs.changed_lookup(self._link):
                        self._queue.add(file)

    def _report(
        self, version: str | None, files: tuple[str, ...] | None, error: str | None
    ) -> None:
        report = SyncBundle(self._bundle.name, version, files, error)
        if report != self._reported:
            if error:
                log.error("%s", error)
            self._reported = report
            self._link.post(report)

    def _watch(self, root: Path, folders: list[str]) -> None:
        # A deployment may swap a link on the way to the folder, or create the folder later.
        steps = [p for p in (root, *root.parents) if p.is_symlink() or not p.exists()]
        switches = {os.path.join(os.path.realpath(step.parent), step.name) for step in steps}
        self._watched = switches.union(*(file.watched for file in self.files.values()))
        self._own_folders = set(folders if self._bundle.local_path else ())
        self._folders = self._own_folders.union(
            map(os.path.dirname, switches),
            *(file.folders for file in self.files.values()),
        )
        self._watcher.watch(self._folders)

    def _matters(self, path: str) -> bool:
        folder = os.path.dirname(path)
        if path in self._watched or folder in self._watched:
            return True
        is_source = path.lower().endswith((".py", ".zip", discovery.IGNORE_FILE))
        return folder in self._own_folders and (is_source or not os.path.isfile(path))
