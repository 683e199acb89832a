"""Lends a command's terminal to the tasks that stop in a debugger, one task at a time."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress


class Terminal:
    def __init__(self, on_lend: Callable[[], None], on_return: Callable[[], None]) -> None:
        self._on_lend = on_lend
        self._on_return = on_return
        self._turn = asyncio.Lock()
        self._holder: str | None = None
        self._typed: asyncio.Future[str] | None = None

    async def prompt(self, attempt: str, title: str, text: str) -> str:
        """Show the text, and return the line that is typed. It is empty at the end of a pipe."""
        if self._holder != attempt:
            await self._turn.acquire()
            self._holder = attempt
            self._on_lend()
            text = f"\n{title}\n{text}"
        print(text, end="", file=sys.stderr, flush=True)
        # A task that was killed at its prompt has left its read behind.
        if self._typed is None or self._typed.done():
            self._typed = asyncio.get_running_loop().create_future()
            threading.Thread(target=_read_line, args=(self._typed,), daemon=True).start()
        return await asyncio.shield(self._typed)

    def take_back(self, attempt: str) -> None:
        if self._holder == attempt:
            self._holder = None
            self._on_return()
            self._turn.release()


def _read_line(typed: asyncio.Future[str]) -> None:
    """Not from `sys.stdin`, whose lock a waiting thread would hold while Python shuts down."""
    line = b""
    with suppress(OSError):
        while not line.endswith(b"\n") and (byte := os.read(0, 1)):
            line += byte
    if not line and os.isatty(0):
        line = b"EOF\n"  # The debugger's name for Ctrl-D, at which it quits.
    with suppress(RuntimeError):  # The command has ended.
        typed.get_loop().call_soon_threadsafe(typed.set_result, line.decode(errors="replace"))
