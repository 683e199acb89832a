"""A `@task` that yields, as the input of a stream. Airflow would drop what it yields."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Generator
from typing import Any

from airflow.sdk import Metadata, get_current_context

from turbofan.stream.blocks import BLOCK_ITEMS, Index, Share, State, Summary
from turbofan.stream.chunks import CHUNK_CHARS, Chunks
from turbofan.stream.entries import encode_success
from turbofan.stream.results import Manifest, StreamResults


def store_yields(task: Any) -> None:
    """If the task's function yields, make it return the yielded values, stored as they come."""
    function: Any = getattr(task, "python_callable", None)
    is_async = inspect.isasyncgenfunction(function)
    yields = is_async or inspect.isgeneratorfunction(function)
    if not yields or hasattr(function, "stores_yields"):
        return

    @functools.wraps(function)
    def storing(*args: Any, **kwargs: Any) -> Generator[Metadata, None, Any]:
        values = function(*args, **kwargs)
        return (yield from _store(_blocking(values) if is_async else values))

    vars(storing)["stores_yields"] = True
    task.python_callable = storing


def _blocking(values: AsyncIterator[Any]) -> Generator[Any, None, None]:
    end = object()

    async def step() -> Any:
        return await anext(values, end)

    with asyncio.Runner() as runner:
        while (value := runner.run(step())) is not end:
            yield value


def _store(values: Generator[Any, None, Any]) -> Generator[Metadata, None, Any]:
    writer = _Writer(Chunks.of(get_current_context()["ti"]))
    while True:
        try:
            value = next(values)
        except StopIteration as stop:
            # Airflow's own use of `yield`: only asset metadata, and then a return value.
            return stop.value if stop.value is not None and not writer.total else writer.finish()
        if isinstance(value, Metadata):
            yield value
        else:
            writer.add(encode_success(value))


class _Writer:
    def __init__(self, chunks: Chunks) -> None:
        self.total = 0
        self._chunks = chunks
        self._blocks: list[Summary] = []
        self._start_block()

    def add(self, line: str) -> None:
        self._entries.append((len(self._index.chunks), line))
        self._index.states.append(State.SUCCEEDED)
        self._index.chunks.append(self._chunk)
        self._chars += len(line)
        self.total += 1
        if len(self._index.chunks) == BLOCK_ITEMS:
            self._end_block()
        elif self._chars > CHUNK_CHARS:
            self._chunks.write(len(self._blocks), self._chunk, self._entries, None)
            self._start_chunk(self._chunk + 1)

    def finish(self) -> StreamResults:
        if self._index.chunks:
            self._end_block()
        return StreamResults([Manifest(self._chunks, Share(self.total), tuple(self._blocks))])

    def _end_block(self) -> None:
        self._chunks.write(len(self._blocks), self._chunk, self._entries, self._index)
        self._blocks.append(Summary.of(self._index, self._chunk))
        self._start_block()

    def _start_block(self) -> None:
        self._index = Index.empty(0)
        self._start_chunk(0)

    def _start_chunk(self, number: int) -> None:
        self._chunk = number
        self._entries: list[tuple[int, str]] = []
        self._chars = 0
