"""Keeps the public packages that DAG files import loaded from one run to the next.

A seed is a child of the zygote that has made one list of imports. Each parse tells which imports
of its file a seed could have made, and the file's later hosts are forked from the seed for that
list. A host checks for itself that the seed fits (see `bridge.parse.preloading`). If it does not,
the file's list is cut short before the import that did not fit.

A task that imports packages as it runs gets a seed with the file's list and then its own, and so
a host of its own (see `bridge.task.imports`).
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from itertools import takewhile

from turbofan import clock
from turbofan.core.spec import DagSource
from turbofan.errors import Unavailable
from turbofan.protocol import control
from turbofan.protocol.control import WORTH_KEEPING_S, Import, Span
from turbofan.protocol.reads import PathRead, Read, first_change
from turbofan.protocol.work import InstanceKey
from turbofan.worker.logs.spans import NOTABLE_S
from turbofan.worker.parses.task_imports import TaskLists, Timed
from turbofan.worker.process.process import Process, Spares
from turbofan.worker.process.zygote import Zygote
from turbofan.worker.shared_work import result_of

HOST = "turbofan.bridge.parse.host:main"
NEGLIGIBLE_S = 0.005
MAX_SEEDS = 32
MAX_REMEMBERED = 4096
IMPORT_TIMEOUT_S = 60
_CODE = (".py", ".zip", "-packages")


@dataclass(frozen=True, slots=True)
class Parent:
    """The zygote or a seed, as the source of hosts."""

    spares: Spares
    spans: tuple[Span, ...] = ()
    reads: tuple[Read, ...] = ()
    added_bytes: int = 0
    """All three of the seed's imports."""


_Seed = asyncio.Task[Parent | str]
"""The text says why these imports leave a process that must not be forked."""


@dataclass(frozen=True, slots=True)
class _Usage:
    """The imports that all the parses of a file have begun with, since its code last changed."""

    timed: Timed
    code: tuple[Read, ...]
    is_whole: bool
    """No parse has imported more, or changed what a task's imports would find."""
    parse_s: float
    """The quickest."""

    def worth_keeping(self) -> tuple[Import, ...]:
        # Quick imports are dropped from the end, so that more files have the same list and can
        # share a seed.
        timed = list(self.timed)
        while timed and timed[-1][1] < NEGLIGIBLE_S:
            timed.pop()
        return _steps(*timed) if _seconds(tuple(timed)) >= WORTH_KEEPING_S else ()


class Seeds:
    def __init__(self, zygote: Zygote, max_bytes: float) -> None:
        self._zygote = zygote
        self._max_bytes = max_bytes
        self.tasks = TaskLists()
        self._bare: Spares | None = None
        self._usages: dict[DagSource, _Usage] = {}
        self._seeds: dict[tuple[Import, ...], _Seed] = {}
        """Least recently used first."""
        self._made_on = _today()

    async def bare(self) -> Spares:
        zygote = await self._zygote.process()
        if not self._bare or self._bare.parent is not zygote:
            self._bare = Spares(zygote, HOST)
            self._seeds.clear()
        return self._bare

    async def parent(self, source: DagSource, *, make: bool) -> Parent:
        """With `make`, a missing seed is made first, which takes no longer than doing without."""
        imports = usage.worth_keeping() if (usage := self._usage(source)) else ()
        if imports and (make or imports in self._seeds) and (seed := await self._get(imports)):
            return seed
        return Parent(await self.bare())

    async def for_task(self, source: DagSource, key: InstanceKey) -> Parent | None:
        """A seed with the task's own imports, if it has such and they are worth another parse."""
        if not (imports := self._imports_of(source, key)) or not (seed := await self._get(imports)):
            return None
        # The folders of `sys.path` change with each new DAG file or package.
        files = (read for read in seed.reads if read.path not in imports[-1].path)
        stamps = (read.stamp for read in files if isinstance(read, PathRead))
        changed_ns = max((stamp[-1] for stamp in stamps if len(stamp) > 1), default=0)
        return seed if self.tasks.trusts(source, key, changed_ns) else None

    def learn(self, source: DagSource, parsed: control.Parsed, *, make: bool) -> None:
        timed, is_whole, parse_s = parsed.imports, parsed.is_repeatable, parsed.file.parse_ms / 1000
        if known := self._take_usage(source):
            pairs = zip(known.timed, timed, strict=False)
            timed = tuple(old for old, _ in takewhile(lambda pair: pair[0][0] == pair[1][0], pairs))
            is_whole &= known.is_whole and len(timed) == len(known.timed) == len(parsed.imports)
            parse_s = min(parse_s, known.parse_s)
        self._usages[source] = usage = _Usage(timed, code_of(parsed), is_whole, parse_s)
        if len(self._usages) > MAX_REMEMBERED:
            del self._usages[next(iter(self._usages))]
        if make and self._bare and (imports := usage.worth_keeping()):
            self._seed(imports, self._bare)

    def make_for_task(self, source: DagSource, key: InstanceKey) -> None:
        if self._bare and (imports := self._imports_of(source, key)):
            self._seed(imports, self._bare)

    def cut(self, source: DagSource, fitting: int) -> None:
        """A host has found that only so many of its seed's imports fit the file."""
        if known := self._take_usage(source):
            self._usages[source] = replace(known, timed=known.timed[:fitting], is_whole=False)

    def why_none_for_task(self, source: DagSource, key: InstanceKey, made: Timed) -> str | None:
        """Why a task that has made heavy imports will make them again."""
        timed, usage = self.tasks.imports(source, key), self._usage(source)
        if not usage or _seconds(made) < NOTABLE_S:
            return None
        if _seconds(timed) < WORTH_KEEPING_S:
            return "its last attempt made others"
        if obstacle := self._obstacle(source, key, usage, timed):
            return obstacle
        seed = self._seeds.get(_steps(*usage.timed, *timed))
        if seed and seed.done() and isinstance(refusal := seed.result(), str):
            return f"a process that has made them cannot be shared, since {refusal}"
        return None

    def _imports_of(self, source: DagSource, key: InstanceKey) -> tuple[Import, ...]:
        timed = self.tasks.imports(source, key)
        if _seconds(timed) < WORTH_KEEPING_S or not (usage := self._usage(source)):
            return ()
        return () if self._obstacle(source, key, usage, timed) else _steps(*usage.timed, *timed)

    def _obstacle(
        self, source: DagSource, key: InstanceKey, usage: _Usage, timed: Timed
    ) -> str | None:
        if not usage.is_whole:
            return (
                "the top level of its file changes the environment or a public module, "
                "or imports other packages from run to run"
            )
        if self.tasks.is_doubted(source, key):
            return "they read a file that changes from try to try"
        # The instances of a mapped task share the further parse.
        if key.map_index < 0 and _seconds(timed) < usage.parse_s:
            return "that needs another parse of its file, which takes longer than they do"
        return None

    def _usage(self, source: DagSource) -> _Usage | None:
        # A public package may note the date as it is imported, as `dateutil` does with the year.
        if self._made_on != (today := _today()):
            self._made_on = today
            self._usages.clear()
            while self._seeds:
                self._seeds.popitem()[1].add_done_callback(_retire)
        return self._usages.get(source)

    async def _get(self, imports: tuple[Import, ...]) -> Parent | None:
        seed = await result_of(self._seed(imports, await self.bare()))
        return seed if isinstance(seed, Parent) and seed.spares.parent.is_alive else None

    def _take_usage(self, source: DagSource) -> _Usage | None:
        usage = self._usages.pop(source, None)
        return usage if usage and not first_change(usage.code) else None

    def _seed(self, imports: tuple[Import, ...], bare: Spares) -> _Seed:
        seed = self._seeds.pop(imports, None)
        made = _made(seed) if seed else None
        if seed and made and (not made.spares.parent.is_alive or first_change(made.reads)):
            _retire(seed)
            seed = None
        if not seed:
            seed = asyncio.create_task(_make(bare.take(), imports))
            seed.add_done_callback(self._trim)
        self._seeds[imports] = seed
        return seed

    def _trim(self, _: object) -> None:
        """The seed that was used last stays, whatever its size."""
        while len(self._seeds) > 1 and (
            len(self._seeds) > MAX_SEEDS or sum(map(_bytes, self._seeds.values())) > self._max_bytes
        ):
            self._seeds.pop(next(iter(self._seeds))).add_done_callback(_retire)


def code_of(parsed: control.Parsed) -> tuple[Read, ...]:
    return tuple(read for read in parsed.reads if read.path.endswith(_CODE))


def _seconds(timed: Timed) -> float:
    return sum(seconds for _, seconds in timed)


def _steps(*timed: tuple[Import, float]) -> tuple[Import, ...]:
    return tuple(step for step, _ in timed)


def _made(seed: _Seed) -> Parent | None:
    made = seed.result() if seed.done() and not seed.cancelled() else None
    return made if isinstance(made, Parent) else None


def _bytes(seed: _Seed) -> int:
    return made.added_bytes if (made := _made(seed)) else 0


def _today() -> tuple[date, date]:
    """In UTC, and on this machine."""
    now = clock.now()
    return now.date(), now.astimezone().date()


async def _make(process: Process, imports: tuple[Import, ...]) -> Parent | str:
    process.send(control.Preload(imports))
    refusal = f"it ended, or took over {IMPORT_TIMEOUT_S} s"
    with suppress(TimeoutError, Unavailable):
        async with asyncio.timeout(IMPORT_TIMEOUT_S):
            report = await process.receive()
        if isinstance(report, control.Preloaded):
            if not report.refusal:
                return Parent(Spares(process, HOST), report.spans, report.reads, report.added_bytes)
            refusal = report.refusal
    process.kill()
    return refusal


def _retire(seed: _Seed) -> None:
    if made := _made(seed):
        # Later, so that those who waited for this seed get their hosts first.
        asyncio.get_running_loop().call_later(1, made.spares.retire)
