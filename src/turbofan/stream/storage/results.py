"""A stream's results as a downstream task sees them: lazy sequences in input order."""

import operator
import threading
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Struct

from turbofan.bridge.values.decoding import decode
from turbofan.bridge.values.encoding import encode
from turbofan.stream.storage.blocks import (
    BLOCK_ITEMS,
    FAILURES,
    NO_CHUNK,
    VACANT,
    Share,
    State,
    Summary,
    Vacancies,
)
from turbofan.stream.storage.chunks import CHUNK_CHARS, Chunk, Chunks, Unreadable
from turbofan.stream.storage.entries import ItemFailure, Success

CACHED_CHARS = 8 * CHUNK_CHARS


class Manifest(Struct, frozen=True):
    """Where one task instance has stored its items."""

    chunks: Chunks
    share: Share
    blocks: tuple[Summary, ...]
    multiple_outputs: bool = False
    input_digest: str | None = None
    """Of the whole input, as a shard has read it."""
    values_digest: str | None = None
    """Of what a function has yielded. It is the same if that yields the same again."""
    vacancies: dict[int, Vacancies] = {}
    """By block, for those that have any."""


class Missing(Exception):
    """The item at this index of a stream's input has failed in the stream before."""


class FailedItem(NamedTuple):
    index: int  # type: ignore[assignment]
    input: Any
    """The item's arguments by name, masked. Very long ones are cut short, as text."""
    error: str
    """In a pipeline, it starts with the name of the step."""


class ResultsPage:
    """The items of some states in one block of every shard, with the chunks read so far."""

    def __init__(self, manifests: Sequence[Manifest], block: int, states: Sequence[State]) -> None:
        self._manifests = manifests
        self._block = block
        self._cache: dict[tuple[int, int], Chunk] = {}
        self._lock = threading.Lock()
        self.places: list[tuple[int, int, int, int]] = []
        """Each item's index, shard, chunk and offset."""
        self._states: dict[int, bytearray] = {}
        for shard, manifest in enumerate(manifests):
            if block < len(manifest.blocks) and manifest.blocks[block].index_chunk != NO_CHUNK:
                index = self._chunk(shard, manifest.blocks[block].index_chunk).index
                assert index is not None
                self._states[shard] = index.states
                indexes = manifest.share.indexes_of(block)
                self.places += [
                    (item, shard, chunk, offset)
                    for offset, (item, state, chunk) in enumerate(
                        zip(indexes, index.states, index.chunks, strict=False)
                    )
                    if state in states and (chunk != NO_CHUNK or state in VACANT)
                ]
        self.places.sort()

    def entry(self, position: int) -> tuple[int, str]:
        item, shard, chunk, offset = self.places[position]
        return item, (self._cache.get((shard, chunk)) or self._chunk(shard, chunk)).entries[offset]

    def result(self, position: int) -> Any:
        """The value that the item gives to the next stream."""
        _, shard, _, offset = self.places[position]
        if self._states[shard][offset] != State.SUCCEEDED:
            raise Missing
        return _result_in(self.entry(position)[1])

    def _chunk(self, shard: int, number: int) -> Chunk:
        chunk = self._manifests[shard].chunks.read(self._block, number)
        with self._lock:
            room = CACHED_CHARS * len(self._manifests)
            while sum(each.chars for each in self._cache.values()) > room:
                del self._cache[next(iter(self._cache))]
            self._cache[shard, number] = chunk
        return chunk


def _result_in(line: str) -> Any:
    return decode(Success.decode(line).value)


class StoredSequence(Sequence[Any]):
    """Holds two blocks at most, and decodes a value anew whenever it is asked for."""

    _states: Sequence[State] = (State.SUCCEEDED,)

    def __init__(self, manifests: Sequence[Manifest], key: str | None = None) -> None:
        self.manifests = tuple(manifests)
        self.key = key
        self._page: Callable[[int], ResultsPage] = lru_cache(2)(self._read_page)

    @abstractmethod
    def _decode(self, index: int, line: str) -> Any: ...

    @abstractmethod
    def _count(self, block: int) -> int: ...

    @property
    def task_id(self) -> str:
        return self.manifests[0].chunks.task_id

    @property
    def total(self) -> int:
        """The number of items, those without a result included."""
        absent = (each.absent for one in self.manifests for each in one.vacancies.values())
        return self.manifests[0].share.total - sum(absent)

    def items(self) -> Iterator[tuple[int, Any]]:
        """Each value with the index of its item in the input."""
        for block in self._blocks:
            if self._count(block):
                page = self._page(block)
                for position in range(len(page.places)):
                    index, line = page.entry(position)
                    yield index, self._decode(index, line)

    def of_item(self, index: int, default: Any = None) -> Any:
        """The value of the item that has this index in the input."""
        if not 0 <= index < self.manifests[0].share.total:
            return default
        page = self._page(index // self.manifests[0].share.shards // BLOCK_ITEMS)
        position = bisect_left(page.places, (index,))
        if position == len(page.places) or page.places[position][0] != index:
            return default
        return self._decode(*page.entry(position))

    def __iter__(self) -> Iterator[Any]:
        return map(operator.itemgetter(1), self.items())

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[each] for each in range(len(self))[position]]
        length = self._starts[-1]
        if not -length <= operator.index(position) < length:
            raise IndexError(f"{self!r} has no position {position}")
        position %= length
        block = bisect_right(self._starts, position) - 1
        return self._at(self._page(block), position - self._starts[block])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, StoredSequence | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.task_id!r}: {len(self)} of {self.total} items>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as a list, since a virtualenv need not have Turbofan."""
        return list, (), None, iter(self)

    def belongs_to(self, instance: Mapping[str, Any]) -> bool:
        chunks = self.manifests[0].chunks
        names = ("dag_id", "run_id", "task_id", "map_index")
        return all(instance.get(name) == getattr(chunks, name) for name in names)

    def reference(self) -> Any:
        """Plain JSON, from which `from_reference` makes this sequence again."""
        reference = _Reference(self.manifests, self.key, isinstance(self, FailedItems))
        return msgspec.json.decode(msgspec.json.encode(reference))

    @property
    def _blocks(self) -> range:
        return range(max(len(manifest.blocks) for manifest in self.manifests))

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(self._count, self._blocks), initial=0))

    def _summaries(self, block: int) -> list[Summary]:
        return [each.blocks[block] for each in self.manifests if block < len(each.blocks)]

    def _at(self, page: ResultsPage, position: int) -> Any:
        return self._decode(*page.entry(position))

    def _read_page(self, block: int) -> ResultsPage:
        return ResultsPage(self.manifests, block, self._states)


class FailedItems(StoredSequence):
    _states = FAILURES

    def _decode(self, index: int, line: str) -> FailedItem:
        failure = ItemFailure.decode(line)
        step = f"{failure.step}: " if failure.step else ""
        return FailedItem(index, failure.input, step + failure.error)

    def _count(self, block: int) -> int:
        return sum(summary.failed for summary in self._summaries(block))


class StreamResults(StoredSequence):
    """What the items returned. Failed and skipped items are left out."""

    @property
    def failed_items(self) -> FailedItems:
        return FailedItems(self.manifests)

    def _decode(self, index: int, line: str) -> Any:
        return _result_in(line)

    def _count(self, block: int) -> int:
        return sum(summary.succeeded for summary in self._summaries(block))


class ResultsAsInput(StreamResults):
    """For the next stream. An item that may yet get a result keeps its index, and is `Missing`.

    So when a retry brings that result, all the others are where they were.
    """

    _states = STATES_WITH_AN_INDEX = (State.SUCCEEDED, *FAILURES, *VACANT)

    def _count(self, block: int) -> int:
        vacant = (each.vacancies[block] for each in self.manifests if block in each.vacancies)
        ended = (summary.succeeded + summary.failed for summary in self._summaries(block))
        return sum(ended) + sum(each.absent + each.skipped_late for each in vacant)

    def _at(self, page: ResultsPage, position: int) -> Any:
        return page.result(position)


class StreamXComs(StoredSequence):
    """What the items pushed under one key. Its length is known only by reading them."""

    def _decode(self, index: int, line: str) -> Any:
        return decode(self._xcoms(line)[self.key])

    def _count(self, block: int) -> int:
        return len(self._page(block).places)

    def _read_page(self, block: int) -> ResultsPage:
        page = super()._read_page(block)
        page.places = [
            place
            for n, place in enumerate(page.places)
            if self.key in self._xcoms(page.entry(n)[1])
        ]
        return page

    def _xcoms(self, line: str) -> Mapping[Any, Any]:
        value, xcoms = Success.decode(line)
        if not self.manifests[0].multiple_outputs or not value:
            return xcoms
        if "__classname__" in value:  # a subclass of dict
            value = {key: encode(each) for key, each in decode(value).items()}
        return {**xcoms, **value}

    def __repr__(self) -> str:
        return f"<StreamXComs {self.key!r} of {self.task_id!r}>"


class _Reference(Struct, omit_defaults=True):
    manifests: tuple[Manifest, ...]
    key: str | None = None
    failures: bool = False


def from_reference(data: Any) -> StoredSequence:
    reference = msgspec.convert(data, _Reference, str_keys=True)
    if reference.failures:
        return FailedItems(reference.manifests)
    kind = StreamResults if reference.key is None else StreamXComs
    return kind(reference.manifests, reference.key)


def join_shards(values: list[Any]) -> list[Any]:
    """Given an XCom of each of a task's instances, one sequence in place of those of shards."""
    if not all(isinstance(each, StoredSequence) for each in values):
        return values
    first = values[0]
    if first.manifests[0].share.shards == 1:
        return values
    manifests = [manifest for each in values for manifest in each.manifests]
    sizes = {(manifest.share.total, manifest.share.shards) for manifest in manifests}
    if len(sizes) > 1 or len({manifest.input_digest for manifest in manifests} - {None}) > 1:
        raise Unreadable(
            f"The shards of stream {first.task_id!r} did not all see the same input, so their "
            "results do not fit together. Clear the whole task."
        )
    return [type(first)(manifests, first.key)]
