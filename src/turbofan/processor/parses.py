"""The order in which files are parsed: edits first, and no file behind a slow one."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from turbofan.processor.served import ServedFile

log = logging.getLogger(__name__)

SLOW_S = 0.5
"""A parse that has run this long stops counting against the width."""
MAX_SLOW = 16

Job = Callable[[ServedFile], Awaitable[None]]


class ParseQueue:
    def __init__(self, width: int, parse: Job) -> None:
        self._width = width
        self._parse = parse
        self._waiting: OrderedDict[ServedFile, bool] = OrderedDict()
        self._running: dict[ServedFile, asyncio.Task[None]] = {}
        self._slow: set[asyncio.Task[None]] = set()

    def __contains__(self, file: ServedFile) -> bool:
        return file in self._waiting or file in self._running

    def add(self, file: ServedFile, *, edited: bool = False) -> None:
        """An edit goes to the front, and ends any parse of the text before it."""
        if edited:
            self.remove(file)
        if file not in self:
            self._waiting[file] = edited
            self._waiting.move_to_end(file, last=not edited)
        self._start()

    def remove(self, file: ServedFile) -> None:
        self._waiting.pop(file, None)
        if task := self._running.pop(file, None):
            task.cancel()

    def close(self) -> None:
        self._waiting.clear()
        for file in list(self._running):
            self.remove(file)

    def _start(self) -> None:
        while self._waiting:
            file, edited = next(iter(self._waiting.items()))
            slow = len(self._slow) if edited else min(len(self._slow), MAX_SLOW)
            if len(self._running) - slow >= self._width:
                return
            del self._waiting[file]
            self._running[file] = asyncio.create_task(self._run(file))

    async def _run(self, file: ServedFile) -> None:
        task = asyncio.current_task()
        assert task is not None

        def stand_aside() -> None:
            self._slow.add(task)
            self._start()

        timer = asyncio.get_running_loop().call_later(SLOW_S, stand_aside)
        try:
            await self._parse(file)
        except Exception:
            log.exception("Could not parse %s", file.source.file)
        finally:
            timer.cancel()
            self._slow.discard(task)
            if self._running.get(file) is task:
                del self._running[file]
            self._start()
