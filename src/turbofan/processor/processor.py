"""Keeps the scheduler's DAGs in step with the files of every bundle."""

import asyncio
import logging
import time
from pathlib import Path

from turbofan.core.spec import DIALECT_DOUBT
from turbofan.errors import TurbofanError
from turbofan.processor import unsupported
from turbofan.processor.bundle import Bundle, BundleSync
from turbofan.processor.parses import ParseQueue, parse_width
from turbofan.processor.plugins import list_plugins
from turbofan.processor.served import ServedFile
from turbofan.protocol.dags import KeepBundles, ParsedFile, ParseNow, SyncFile, SyncPlugins
from turbofan.protocol.link import Link
from turbofan.settings import Settings
from turbofan.worker.bundles.bundles import configured
from turbofan.worker.process.zygote import Zygote
from turbofan.worker.worker import Worker

log = logging.getLogger(__name__)

DEFAULT_BUNDLE = "dags-folder"
LEAD_CHECK_S = 1.0


def bundles_of(settings: Settings, dags_folder: Path | None) -> list[Bundle]:
    """`--dags` takes the place of the configured bundles."""
    if dags_folder is not None:
        return [Bundle(DEFAULT_BUNDLE, local_path=dags_folder.absolute(), is_configured=False)]
    return [Bundle(c.name, c.refresh_interval_s, c.local_path) for c in configured(settings)]


class Processor:
    def __init__(
        self,
        settings: Settings,
        link: Link,
        worker: Worker,
        zygote: Zygote,
        dags_folder: Path | None,
    ) -> None:
        """Raises `Invalid` for settings that it cannot work with."""
        config = settings.airflow
        self._settings = settings
        self._link = link
        self._worker = worker
        self._zygote = zygote
        self._bundles = bundles_of(settings, dags_folder)
        self._interval_s = max(1, config.number("dag_processor", "min_file_process_interval", 30))
        self._queue = ParseQueue(parse_width(settings), self._parse)
        self._syncs: dict[str, BundleSync] = {}
        self._with_dialect_2: set[str] = set()
        self._need_dialect: dict[str, set[str]] = {}
        """Bundles, and the ids of some of each bundle's DAGs."""
        self._warned: set[tuple[str, str]] = set()
        worker.on_parse_now = self._parse_now

    async def run(self, leading: asyncio.Event) -> None:
        """Work whenever `leading` is set. Each time starts afresh, since another server may have
        told the scheduler other things meanwhile."""
        while True:
            await leading.wait()
            self._link.post(KeepBundles(tuple(bundle.name for bundle in self._bundles)))
            self._syncs = {bundle.name: self._sync_of(bundle) for bundle in self._bundles}
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(sync.run()) for sync in self._syncs.values()]
                    tasks.append(group.create_task(self._warn_of_unsupported()))
                    tasks.append(group.create_task(self._sync_plugins()))
                    while leading.is_set():
                        await asyncio.sleep(LEAD_CHECK_S)
                    for task in tasks:
                        task.cancel()
            finally:
                self._queue.close()
                self._syncs = {}

    def _parse_now(self, order: ParseNow) -> None:
        if (sync := self._syncs.get(order.bundle_name)) and (file := sync.files.get(order.file)):
            self._queue.add(file, edited=True)

    async def _sync_plugins(self) -> None:
        try:
            self._link.post(SyncPlugins(await list_plugins(self._zygote, self._link)))
        except TurbofanError as error:
            log.warning("The plugins cannot be listed: %s", error)

    async def _warn_of_unsupported(self) -> None:
        in_plugins = await unsupported.in_plugins(self._zygote, self._link)
        for entry in (*unsupported.in_settings(self._settings), *in_plugins):
            log.warning("%s: %s", entry.name, entry.message)

    def _sync_of(self, bundle: Bundle) -> BundleSync:
        return BundleSync(
            bundle,
            self._settings,
            self._link,
            self._worker.bundles,
            self._queue,
            self._interval_s,
            self._offer_again,
        )

    async def _parse(self, file: ServedFile) -> None:
        sync = self._syncs[file.source.bundle_name]
        file.due_at = time.monotonic() + self._interval_s  # stands if the parse cannot be sent
        try:
            parse = await self._worker.parse(file.source)
        except TurbofanError as error:
            sync.cannot_parse(error)
            return
        # Before the reply is awaited, so that an id freed meanwhile is offered to this file.
        had, file.dag_ids = file.dag_ids, frozenset(dag.dag_id for dag in parse.file.dags)
        self._offer_again(had - file.dag_ids)
        try:
            await self._link.call(SyncFile(parse.file))
        except TurbofanError as error:
            log.error("The scheduler refused the DAGs of %s: %s", file.source.file, error)
            return
        file.record(parse, self._interval_s)
        if not file.repeats:
            for problem in parse.file.problems:
                place = problem.file or file.source.file
                log.warning("%s:%s: %s", place, problem.line or 1, problem.message)
        self._warn_of(parse.file)
        sync.parsed(file)

    def _warn_of(self, parsed: ParsedFile) -> None:
        """Once for each DAG and warning. A file of dialect 2 may cast doubt on earlier ones."""
        bundle = parsed.source.bundle_name
        in_doubt = self._need_dialect.setdefault(bundle, set())
        for dag in parsed.dags:
            (in_doubt.add if dag.needs_dialect else in_doubt.discard)(dag.dag_id)
            if dag.dialect == 2:
                self._with_dialect_2.add(bundle)
        found = {(dag.dag_id, text) for dag in parsed.dags for text in dag.warnings}
        if bundle in self._with_dialect_2:
            found |= {(dag_id, DIALECT_DOUBT) for dag_id in in_doubt}
        for dag_id, text in sorted(found - self._warned):
            log.warning("%s: %s", dag_id, text)
        self._warned |= found

    def _offer_again(self, freed: frozenset[str]) -> None:
        """A file that was refused a DAG as a duplicate may have it, now that its id is free."""
        if not freed:
            return
        for sync in self._syncs.values():
            for file in sync.files.values():
                if file.dag_ids & freed:
                    self._queue.add(file, edited=True)
