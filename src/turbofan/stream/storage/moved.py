"""Finds the outcomes of items that have moved to other indexes.

When an ordinary task stands between two streams, a retry of the first one's failed items puts new
items among those of the second. That one then starts a new generation, and takes each outcome over
from the old one by the digest of the item's arguments. Both are read in order, so only a few
blocks are in memory.
"""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from turbofan.stream.storage.blocks import NO_CHUNK, Block, State
from turbofan.stream.storage.checkpoints import Checkpoints
from turbofan.stream.storage.chunks import Chunks

BLOCKS_IN_MEMORY = 3


class Earlier(NamedTuple):
    state: State
    entry: str | None
    xcom_keys: tuple[str, ...]
    steps: bytes


class MovedItems:
    def __init__(
        self, checkpoints: Checkpoints, chunks: Chunks, blocks: int, fixed_digest: bytes, steps: int
    ) -> None:
        self._steps = steps
        self._read = lru_cache(4)(chunks.read)
        stored = (checkpoints.read(chunks.generation, number) for number in range(blocks))
        self._blocks = (each for each in stored if each and each.fixed_digest == fixed_digest)
        self._window: deque[tuple[Block, dict[bytes, deque[int]]]] = deque(
            _first(self._blocks, BLOCKS_IN_MEMORY), BLOCKS_IN_MEMORY
        )

    def take(self, digest: bytes) -> Earlier | None:
        """The first outcome of an item with these arguments that has not been taken yet."""
        found = next((each for each in self._window if each[1].get(digest)), None)
        if found is None:
            return None
        block, offsets = found
        offset = offsets[digest].popleft()
        if block is self._window[-1][0]:
            self._window.extend(_first(self._blocks, 1))
        chunk = block.index.chunks[offset]
        entry = None if chunk == NO_CHUNK else self._read(block.number, chunk).entries[offset]
        steps = bytes(block.steps[offset * self._steps : (offset + 1) * self._steps])
        return Earlier(State(block.index.states[offset]), entry, tuple(block.xcom_keys), steps)


def _first(blocks: Iterator[Block], count: int) -> Iterator[tuple[Block, dict[bytes, deque[int]]]]:
    """The next blocks that hold outcomes, each with the offsets of those by digest."""
    for block in blocks:
        offsets: dict[bytes, deque[int]] = {}
        for offset, state in enumerate(block.index.states):
            if state not in (State.PENDING, State.ABSENT):
                offsets.setdefault(bytes(block.digest_at(offset)), deque()).append(offset)
        if offsets:
            yield block, offsets
            if not (count := count - 1):
                return
