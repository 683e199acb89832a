"""Finding and parsing the files of the bundles once, without a server."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from turbofan.cli.local.launch import Launch
from turbofan.cli.local.session import Session
from turbofan.core.spec import DagSource
from turbofan.errors import NotFound
from turbofan.processor.discovery import find_dag_files
from turbofan.processor.processor import bundles_of
from turbofan.protocol.dags import ParsedFile, SyncBundle, SyncFile


@dataclass(frozen=True)
class InBundles:
    names: list[str] | None = None
    """`None` is all of them."""
    folder: Path | None = None
    """Takes the place of the configured bundles, as `serve --dags` does."""

    async def locate(self, session: Session) -> tuple[str, list[DagSource]]:
        found = await self._list(session)
        places = " or ".join(str(folder) for folder, _, _ in found)
        return places, [source for _, _, sources in found for source in sources]

    def parse(self, launch: Launch, *, serve: bool = False) -> list[ParsedFile]:
        """With `serve`, the store gets the DAGs as it would from a server."""
        session = Session(launch)

        async def work() -> list[ParsedFile]:
            files = []
            for _, listing, sources in await self._list(session):
                parsed = await session.parse(sources)
                files.extend(parsed)
                if serve:
                    await session.link.call(listing)
                    await asyncio.gather(*(session.link.call(SyncFile(file)) for file in parsed))
            return files

        return session.complete(work)

    async def _list(self, session: Session) -> list[tuple[Path, SyncBundle, list[DagSource]]]:
        bundles = {bundle.name: bundle for bundle in bundles_of(session.settings, self.folder)}
        found = []
        for name in dict.fromkeys(self.names or bundles):
            if name not in bundles:
                raise NotFound(f"There is no bundle {name!r}. There are: {', '.join(bundles)}.")
            version, folder = None, bundles[name].local_path
            if folder is None:
                checkout = await session.worker.bundles.refresh(name)
                version, folder = checkout.version, checkout.folder
            files = tuple(find_dag_files(folder, session.settings))
            root = None if bundles[name].is_configured else str(folder)
            sources = [DagSource(name, file, version, root) for file in files]
            found.append((folder, SyncBundle(name, version, files), sources))
        return found
