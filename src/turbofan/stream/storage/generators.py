"""A function that yields, as a stream's input or item. Airflow would drop what it yields."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import closing
from typing import Any

from airflow.sdk import Metadata, get_current_context

from turbofan.stream.copies import fresh
from turbofan.stream.storage.blocks import BLOCK_ITEMS, DIGEST_BYTES, Index, Share, State, Summary
from turbofan.stream.storage.chunks import CHUNK_CHARS, Chunks
from turbofan.stream.storage.entries import encode_success
from turbofan.stream.storage.heads import Head, is_followed, publish
from turbofan.stream.storage.results import Manifest, StreamResults

PUBLISH_INTERVAL_S = 0.09


def stores_yields(task: Any) -> bool:
    return hasattr(getattr(task, "python_callable", None), "keeps_yields")


def store_yields(task: Any) -> None:
    """If the task's function yields, make it return the yielded values, stored as they come."""
    if _loses_yields(function := getattr(task, "python_callable", None)):
        task.python_callable = _keeping(function, _Writer)


def listing_yields(function: Any) -> Any:
    """If the function yields, one that returns the yielded values as a list."""
    return _keeping(function, _Lister) if _loses_yields(function) else function


def _loses_yields(function: Any) -> bool:
    yields = inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)
    return yields and not hasattr(function, "keeps_yields")


def _keeping(function: Any, make_keeper: Callable[[], _Writer | _Lister]) -> Any:
    is_async = inspect.isasyncgenfunction(function)

    @functools.wraps(function)
    def keeping(*args: Any, **kwargs: Any) -> Generator[Metadata, None, Any]:
        values = function(*args, **kwargs)
        with closing(make_keeper()) as keeper:
            return (yield from _keep(_blocking(values) if is_async else values, keeper))

    vars(keeping)["keeps_yields"] = True
    return keeping


def _blocking(values: AsyncIterator[Any]) -> Generator[Any, None, None]:
    end = object()

    async def step() -> Any:
        return await anext(values, end)

    with asyncio.Runner() as runner:
        while (value := runner.run(step())) is not end:
            yield value


def _keep(
    values: Generator[Any, None, Any], keeper: _Writer | _Lister
) -> Generator[Metadata, None, Any]:
    is_empty = True
    while True:
        try:
            value = next(values)
        except StopIteration as stop:
            # Airflow's own use of `yield`: only asset metadata, and then a return value.
            return stop.value if stop.value is not None and is_empty else keeper.finish()
        if isinstance(value, Metadata):
            yield value
        else:
            keeper.add(value)
            is_empty = False


class _Lister:
    def __init__(self) -> None:
        self._values: list[Any] = []

    def add(self, value: Any) -> None:
        self._values.append(fresh(value))  # the function may go on to change it

    def finish(self) -> list[Any]:
        return self._values

    def close(self) -> None:
        """It holds nothing but memory."""


class _Writer:
    """For an eager stream, a thread stores what has been yielded while the function is busy."""

    def __init__(self) -> None:
        context = get_current_context()
        self._total = 0
        self._digest = hashlib.blake2b(digest_size=DIGEST_BYTES)
        self._chunks = Chunks.of(context["ti"])
        self._blocks: list[Summary] = []
        self._start_block()
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        self._fault: Exception | None = None
        if is_followed(context["task"]):
            threading.Thread(target=self._keep_publishing, daemon=True).start()

    def add(self, value: Any) -> None:
        line = encode_success(value)
        with self._lock:
            if self._fault:
                raise self._fault
            self._entries.append((len(self._index.chunks), line))
            self._index.states.append(State.SUCCEEDED)
            self._index.chunks.append(self._chunk)
            self._chars += len(line)
            self._total += 1
            self._digest.update(line.encode())
            if len(self._index.chunks) == BLOCK_ITEMS:
                self._end_block()
            elif self._chars > CHUNK_CHARS:
                self._end_chunk(None)

    def finish(self) -> StreamResults:
        self.close()
        if self._fault:
            raise self._fault
        if self._index.chunks:
            self._end_block()
        share, blocks, values = Share(self._total), tuple(self._blocks), self._digest.hexdigest()
        return StreamResults([Manifest(self._chunks, share, blocks, values_digest=values)])

    def close(self) -> None:
        with self._lock:
            self._is_closed.set()

    def _keep_publishing(self) -> None:
        published = 0
        while not self._is_closed.wait(PUBLISH_INTERVAL_S):
            with self._lock:
                if self._total == published or self._is_closed.is_set():
                    continue
                published, blocks = self._total, self._blocks.copy()
                try:
                    if self._index.chunks:
                        blocks.append(Summary.of(self._index, self._chunk))
                        self._end_chunk(self._index)
                    publish(Head(Manifest(self._chunks, Share(published), (*blocks,)), published))
                except Exception as error:
                    self._fault = error
                    return

    def _end_block(self) -> None:
        summary = Summary.of(self._index, self._chunk)
        self._end_chunk(self._index)
        self._blocks.append(summary)
        self._start_block()

    def _end_chunk(self, index: Index | None) -> None:
        self._chunks.write(len(self._blocks), self._chunk, self._entries, index)
        self._start_chunk(self._chunk + 1)

    def _start_block(self) -> None:
        self._index = Index.empty(0)
        self._start_chunk(0)

    def _start_chunk(self, number: int) -> None:
        self._chunk = number
        self._entries: list[tuple[int, str]] = []
        self._chars = 0
