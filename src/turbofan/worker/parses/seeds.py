"""Keeps the heavy packages that DAG files import loaded from one run to the next.

A seed is a child of the zygote that has imported one set of installed modules. A file's hosts are
forked from the seed for its imports, so no other file sees those modules or pays for their size.
"""

import asyncio
import time
from dataclasses import dataclass
from datetime import date

from turbofan import clock
from turbofan.core.spec import DagSource
from turbofan.errors import Unavailable
from turbofan.protocol import control
from turbofan.worker.parses.inputs import PathRead
from turbofan.worker.process.process import Process, Spares
from turbofan.worker.process.zygote import Zygote

HOST = "turbofan.bridge.parse.host:main"
WORTH_KEEPING_MS = 30
MAX_SEEDS = 4
MAX_REMEMBERED = 4096
IMPORT_TIMEOUT_S = 60


@dataclass(frozen=True, slots=True)
class _Habit:
    modules: tuple[str, ...]
    code: tuple[PathRead, ...]
    """After an edit, the file may set something up before the same imports."""
    slowest: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a host comes from."""

    spares: Spares
    is_seed: bool = False
    imports_s: float = 0
    """How long the caller waited for the seed's imports."""
    slowest: tuple[str, ...] = ()


class Seeds:
    def __init__(self, zygote: Zygote) -> None:
        self._zygote = zygote
        self._bare: Spares | None = None
        self._habits: dict[DagSource, _Habit] = {}
        self._seeds: dict[tuple[str, ...], asyncio.Task[Spares | None]] = {}
        """Least recently used first."""
        self._sown_on = _today()

    async def bare(self) -> Spares:
        zygote = await self._zygote.process()
        if not self._bare or self._bare.parent is not zygote:
            self._bare = Spares(zygote, HOST)
            self._seeds.clear()
        return self._bare

    async def origin(self, source: DagSource, *, sow: bool) -> Origin:
        """With `sow`, a missing seed is made first, which takes no longer than doing without."""
        bare = await self.bare()
        # A package may have noted the date on import, in a way that the parse could not see.
        if self._sown_on != (today := _today()):
            self._sown_on = today
            while self._seeds:
                self._seeds.popitem()[1].add_done_callback(_retire)
        habit = self._habits.get(source)
        if habit and any(read.has_changed() for read in habit.code):
            del self._habits[source]
        elif habit and (sow or habit.modules in self._seeds):
            began = time.monotonic()
            seed = self._seed(habit.modules, bare)
            slowest = () if seed.done() else habit.slowest
            if (spares := await asyncio.shield(seed)) and spares.parent.is_alive:
                return Origin(spares, True, time.monotonic() - began, slowest)
        return Origin(await self.bare())

    def learn(self, source: DagSource, parsed: control.Parsed, *, sow: bool) -> None:
        """Take note of a parse that started from the bare zygote."""
        self._habits.pop(source, None)
        if parsed.imports_ms < WORTH_KEEPING_MS:
            return
        code = tuple(read for read in parsed.reads if read.path.endswith((".py", ".zip")))
        slowest = tuple(line for line in parsed.slowest if line.startswith("import "))
        self._habits[source] = _Habit(parsed.imports, code, slowest)
        if len(self._habits) > MAX_REMEMBERED:
            del self._habits[next(iter(self._habits))]
        if sow and self._bare:
            self._seed(parsed.imports, self._bare)

    def _seed(self, modules: tuple[str, ...], bare: Spares) -> asyncio.Task[Spares | None]:
        seed = self._seeds.pop(modules, None)
        if not seed or (seed.done() and (spares := seed.result()) and not spares.parent.is_alive):
            seed = asyncio.create_task(_grow(bare.take(), modules))
        self._seeds[modules] = seed
        if len(self._seeds) > MAX_SEEDS:
            self._seeds.pop(next(iter(self._seeds))).add_done_callback(_retire)
        return seed


def _today() -> tuple[date, date]:
    """In UTC, and on this machine."""
    now = clock.now()
    return now.date(), now.astimezone().date()


async def _grow(process: Process, modules: tuple[str, ...]) -> Spares | None:
    """`None` when these imports leave a process unsafe to fork."""
    process.send(control.Preload(modules))
    try:
        async with asyncio.timeout(IMPORT_TIMEOUT_S):
            if await process.receive() == control.Preloaded(can_fork=True):
                return Spares(process, HOST)
    except (TimeoutError, Unavailable):
        pass
    process.kill()
    return None


def _retire(seed: asyncio.Task[Spares | None]) -> None:
    if not seed.cancelled() and (spares := seed.result()):
        # Later, so that those who waited for this seed get their hosts first.
        asyncio.get_running_loop().call_later(1, spares.retire)
