"""When files are parsed: edits at once, and no file behind one that hangs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

import psutil

from turbofan.processor.served import ServedFile
from turbofan.settings import Settings

log = logging.getLogger(__name__)

SLOW_S = 0.5
MAX_SLOW = 32

Job = Callable[[ServedFile], Awaitable[None]]


def parse_width(settings: Settings) -> int:
    return max(1, settings.airflow.integer("dag_processor", "parsing_processes", 2))


class ParseQueue:
    """Edits have a queue of their own, so they never wait for a new commit's thousand files."""

    def __init__(self, width: int, parse: Job) -> None:
        self._edits = _Queue(width, parse)
        self._others = _Queue(width, parse)

    def __contains__(self, file: ServedFile) -> bool:
        return file in self._edits or file in self._others

    def add(self, file: ServedFile, *, edited: bool = False) -> None:
        """An edit ends any parse of the text before it."""
        if edited:
            self.remove(file)
        if file not in self:
            (self._edits if edited else self._others).add(file)

    def remove(self, file: ServedFile) -> None:
        self._edits.remove(file)
        self._others.remove(file)

    def close(self) -> None:
        self._edits.close()
        self._others.close()


class _Queue:
    """Runs `width` parses at a time, and more beside slow ones.

    Parses that compute would push each other over their time limit, so beyond twice the width a
    slow one gives up its place only while a core is idle.
    """

    def __init__(self, width: int, parse: Job) -> None:
        self._width = width
        self._parse = parse
        self._waiting: dict[ServedFile, None] = {}
        self._running: dict[ServedFile, asyncio.Task[None]] = {}
        self._slow: set[ServedFile] = set()

    def __contains__(self, file: ServedFile) -> bool:
        return file in self._waiting or file in self._running

    def add(self, file: ServedFile) -> None:
        self._waiting[file] = None
        self._start()

    def remove(self, file: ServedFile) -> None:
        self._waiting.pop(file, None)
        self._slow.discard(file)
        if task := self._running.pop(file, None):
            task.cancel()
            self._start()

    def close(self) -> None:
        self._waiting.clear()
        for file in list(self._running):
            self.remove(file)

    def _start(self) -> None:
        while self._waiting and len(self._running) - len(self._slow) < self._width:
            del self._waiting[file := next(iter(self._waiting))]
            self._running[file] = asyncio.create_task(self._run(file))

    async def _run(self, file: ServedFile) -> None:
        yielding = asyncio.create_task(self._give_way(file))
        try:
            await self._parse(file)
        except Exception:
            log.exception("Could not parse %s", file.source.file)
        finally:
            yielding.cancel()
            if self._running.get(file) is asyncio.current_task():
                del self._running[file]
                self._slow.discard(file)
                self._start()

    async def _give_way(self, file: ServedFile) -> None:
        while True:
            idle_s = psutil.cpu_times().idle
            await asyncio.sleep(SLOW_S)
            has_idle_core = psutil.cpu_times().idle - idle_s > SLOW_S / 2
            if len(self._slow) < (MAX_SLOW if has_idle_core else self._width):
                self._slow.add(file)
                self._start()
                return
