"""Turns a DAG's source into a folder on this machine."""

import asyncio
import logging
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from turbofan.core.spec import DagSource
from turbofan.errors import TurbofanError, Unavailable
from turbofan.protocol.bundles import Fetch, Fetched
from turbofan.protocol.link import Link
from turbofan.settings import Settings
from turbofan.worker.bundles import checkouts
from turbofan.worker.bundles.config import SETTING, BundleConfig, configured, storage_root
from turbofan.worker.shared_work import result_of

if TYPE_CHECKING:
    from turbofan.worker.process.zygote import Zygote

__all__ = ["BundleConfig", "Bundles", "Checkout", "configured"]

log = logging.getLogger(__name__)

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


@dataclass(frozen=True)
class Checkout:
    version: str | None
    folder: Path


@dataclass
class _Use:
    hold: checkouts.Hold
    users: int = 0


class Bundles:
    def __init__(self, settings: Settings, zygote: "Zygote", link: Link) -> None:
        self._settings = settings
        self._zygote = zygote
        self._link = link
        self._timeout_s = settings.number("TURBOFAN_BUNDLE_TIMEOUT_S", 600)
        self._uses: dict[tuple[str, str], _Use] = {}
        self._fetches: dict[tuple[str, str | None], asyncio.Task[Checkout]] = {}
        self._newest: dict[str, tuple[float, Checkout]] = {}

    @contextmanager
    def in_use(self, source: DagSource) -> Iterator[None]:
        """Keep the source's checkout, whether or not it has been made yet."""
        try:
            use = self._use(source) if source.bundle_version and not source.root else None
        except TurbofanError:
            use = None  # `prepare` raises the same, where the caller expects it.
        try:
            yield
        finally:
            if use:
                self._release(source)

    async def prepare(self, source: DagSource) -> Path:
        """The bundle's folder. Does not suspend unless something must be fetched."""
        if source.root:
            return Path(source.root)
        config = self._config(source.bundle_name)
        if config.local_path:
            return config.local_path
        if source.bundle_version is None:
            fetched_at, newest = self._newest.get(config.name, (0, None))
            is_fresh = time.monotonic() - fetched_at < config.refresh_interval_s
            if not (newest and is_fresh and (newest.folder / source.file).exists()):
                newest = await self.refresh(config.name)
            return newest.folder
        hold = self._use(source).hold
        try:
            if folder := hold.folder():
                return folder
            return (await self._fetch_once(config, source.bundle_version, hold.record)).folder
        finally:
            self._release(source)

    async def refresh(self, name: str) -> Checkout:
        """Fetch a bundle, and return the checkout of its newest version."""
        config = self._config(name)
        if config.local_path:
            return Checkout(None, config.local_path)
        newest = await self._fetch_once(config, None, None)
        if newest.version:
            folder = await self.prepare(source := DagSource(name, "", newest.version))
            newest = Checkout(newest.version, folder)
            self._use(source)  # New runs need the newest version, however long it has been idle.
        if (before := self._newest.get(name)) and before[1].version:
            self._release(DagSource(name, "", before[1].version))
        self._newest[name] = (time.monotonic(), newest)
        return newest

    async def run(self) -> None:
        """Remove old checkouts now and then, until cancelled."""
        airflow = self._settings.airflow
        interval_s = airflow.number("dag_processor", "stale_bundle_cleanup_interval", 1800)
        try:
            while interval_s > 0:
                await asyncio.sleep(interval_s)
                try:
                    await asyncio.to_thread(self.remove_unused)
                except (OSError, TurbofanError) as error:
                    log.warning("Old checkouts could not be removed: %s", error)
            await asyncio.Future()
        finally:
            for fetch in self._fetches.values():
                fetch.cancel()

    def remove_unused(self) -> None:
        airflow = self._settings.airflow
        keep = airflow.integer("dag_processor", "stale_bundle_cleanup_min_versions", 10)
        unused_s = airflow.number("dag_processor", "stale_bundle_cleanup_age_threshold", 21600)
        current = {config.storage for config in self._configs.values()}
        for storage in storage_root(self._settings).glob("*-*"):
            name = storage.name.rpartition("-")[0]
            checkouts.remove_unused(storage, name, keep if storage in current else 0, unused_s)
            # A recent folder stays: a process with other settings may be cloning into it.
            is_old = storage.stat().st_mtime <= time.time() - unused_s
            if storage not in current and is_old and not any(storage.glob("records/*")):
                shutil.rmtree(storage)

    @cached_property
    def _configs(self) -> dict[str, BundleConfig]:
        return {config.name: config for config in configured(self._settings)}

    def _config(self, name: str) -> BundleConfig:
        if name not in self._configs:
            raise Unavailable(f"Bundle {name!r} is not in this machine's {SETTING}. Add it there.")
        return self._configs[name]

    def _use(self, source: DagSource) -> _Use:
        key = name, version = source.bundle_name, str(source.bundle_version)
        if key not in self._uses:
            try:
                self._uses[key] = _Use(checkouts.Hold(self._config(name).storage, version))
            except OSError as error:
                raise Unavailable(
                    f"Bundle {name!r} cannot be stored: {error}. "
                    "Set [dag_processor] dag_bundle_storage_path to a folder that can be written."
                ) from None
        self._uses[key].users += 1
        return self._uses[key]

    def _release(self, source: DagSource) -> None:
        key = source.bundle_name, str(source.bundle_version)
        self._uses[key].users -= 1
        if not self._uses[key].users:
            self._uses.pop(key).hold.release()

    async def _fetch_once(
        self, config: BundleConfig, version: str | None, record: Path | None
    ) -> Checkout:
        key = config.name, version

        def forget(fetch: asyncio.Task[Checkout]) -> None:
            del self._fetches[key]
            if not fetch.cancelled():
                fetch.exception()  # Every caller may have been cancelled.

        if key not in self._fetches:
            self._fetches[key] = asyncio.create_task(self._fetch(config, version, record))
            self._fetches[key].add_done_callback(forget)
        return await result_of(self._fetches[key])

    async def _fetch(
        self, config: BundleConfig, version: str | None, record: Path | None
    ) -> Checkout:
        request = Fetch(
            config.name,
            config.classpath,
            config.kwargs,
            str(config.storage),
            version,
            str(record) if record else None,
        )
        # The bundle's own log is dropped: it can quote a URL with its credentials.
        child = await self._zygote.spawn(
            "turbofan.bridge.helpers.bundles:main", link=self._link, log=lambda events: None
        )
        try:
            child.channel.send(msgspec.msgpack.encode(request))
            async with asyncio.timeout(self._timeout_s):
                fetched = msgspec.msgpack.decode(await child.channel.receive(), type=Fetched)
        except TimeoutError:
            fetched = Fetched(error=f"it did not answer within {self._timeout_s:g} s")
        except ConnectionError:
            fetched = Fetched(error="the process that fetched it died")
        finally:
            child.close()
        if fetched.error is not None:
            cause = _URL_CREDENTIALS.sub("", child.masker.text(fetched.error))
            what = f"Version {version} of bundle" if version else "Bundle"
            raise Unavailable(f"{what} {config.name!r} could not be fetched: {cause}")
        return Checkout(fetched.version, Path(fetched.folder))
