"""Which items are done. Outcomes come in, and chunks and checkpoints go out.

A commit writes the new chunks first and the checkpoints last. So a checkpoint never names
what is not stored, and a process may die at any point.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from turbofan.protocol.streams import FailureReport
from turbofan.stream.storage.blocks import FAILURES, NO_CHUNK, Block, Index, Share, State, Summary
from turbofan.stream.storage.checkpoints import Checkpoints, Header, block_record, header_record
from turbofan.stream.storage.chunks import CHUNK_CHARS, Chunks
from turbofan.stream.storage.digests import DIGEST_VERSION
from turbofan.stream.storage.entries import Failure

MAX_XCOM_KEYS = 100
"""Items may push any number of keys, and this many of them are published."""


@dataclass(slots=True, eq=False)
class OpenBlock:
    """A block with items still to run or to commit. Each counter has one writing thread."""

    block: Block
    indexes: range
    fed: int = 0
    is_fully_fed: bool = False
    committed: int = 0


@dataclass(slots=True)
class Outcome:
    owner: OpenBlock
    offset: int
    digest: bytes
    state: State
    entry: str | None
    xcom_keys: Sequence[str]
    at: float
    """On the monotonic clock."""


@dataclass
class Changes:
    """What is left of a commit once its chunks are written."""

    checkpoints: dict[str, str] = field(default_factory=dict)
    failures: list[FailureReport] = field(default_factory=list)
    recovered: list[int] = field(default_factory=list)


def header_to_resume(ti: Any, share: Share) -> Header | None:
    earlier = Checkpoints(ti.id).read_header()
    return earlier if earlier and earlier.shards == share.shards else None


def digest_version(earlier: Header | None) -> int:
    return earlier.digest_version if earlier else DIGEST_VERSION


class Ledger:
    """The feeder opens blocks, and the committer alone changes them."""

    def __init__(self, ti: Any, share: Share, fixed_digest: bytes, earlier: Header | None) -> None:
        self.share = share
        self.digest_version = digest_version(earlier)
        self.counts: Counter[int] = Counter()
        """Of committed items, by state."""
        self.xcom_keys: dict[str, None] = {}
        self.checkpoints = Checkpoints(ti.id)
        self._ti = ti
        self._fixed_digest = fixed_digest
        self._open: dict[int, OpenBlock] = {}
        self._summaries: dict[int, Summary] = {}

        self._is_resumed = earlier is not None
        self._earlier_blocks = earlier.blocks if earlier else 0
        self.chunks = Chunks.of(ti, earlier.generation if earlier else None)
        blocks = max(share.blocks, self._earlier_blocks)
        self._header = Header(self.chunks.generation, share.shards, blocks, self.digest_version)
        self._stored_header = earlier

    @property
    def is_complete(self) -> bool:
        return len(self._summaries) == self.share.blocks

    @property
    def failed(self) -> int:
        return sum(self.counts[state] for state in FAILURES)

    @property
    def summaries(self) -> tuple[Summary, ...]:
        return tuple(self._summaries[number] for number in range(self.share.blocks))

    def recall(self) -> Iterator[list[FailureReport]]:
        """Count what earlier processes did, and give their failures a block at a time."""
        for number in range(min(self.share.blocks, self._earlier_blocks)):
            index = self._load(number).index
            self.counts.update({state: index.states.count(state) for state in State})
            failed = [offset for offset, state in enumerate(index.states) if state in FAILURES]
            reports = []
            for chunk in {index.chunks[offset] for offset in failed}:
                entries = self.chunks.read(number, chunk).entries
                reports += [
                    _report(self.share.indexes_of(number)[offset], entries[offset])
                    for offset in failed
                    if index.chunks[offset] == chunk
                ]
            if reports:
                yield reports

    def open(self, number: int) -> OpenBlock:
        self._open[number] = opened = OpenBlock(self._load(number), self.share.indexes_of(number))
        return opened

    def commit(self, outcomes: Sequence[Outcome]) -> Changes:
        by_block: dict[OpenBlock, list[Outcome]] = {each: [] for each in self._open.copy().values()}
        for outcome in outcomes:
            by_block[outcome.owner].append(outcome)
        changes = Changes()
        for opened, own in by_block.items():
            self._commit_block(opened, own, changes)
        if changes.checkpoints and self._stored_header != self._header:
            changes.checkpoints = header_record(self._header) | changes.checkpoints
            self._stored_header = self._header
        return changes

    def forget(self) -> None:
        self.checkpoints.delete(self._header)

    def _load(self, number: int) -> Block:
        size = len(self.share.indexes_of(number))
        now = (self._fixed_digest, self._ti.try_number, self._ti.max_tries)
        if number < self._earlier_blocks and (
            block := self.checkpoints.read(self.chunks.generation, number)
        ):
            block.carry_over(size, *now)
            return block
        return Block(number, Index.empty(size), bytearray(), *now)

    def _commit_block(self, opened: OpenBlock, outcomes: list[Outcome], changes: Changes) -> None:
        block = opened.block
        opened.committed += len(outcomes)
        is_last = opened.is_fully_fed and opened.committed == opened.fed
        if outcomes or (is_last and block.index_chunk == NO_CHUNK):
            entries = self._apply(opened, outcomes, changes)
            with_index = is_last and block.has_entries
            block.index_chunk = block.next_chunk if with_index else NO_CHUNK
            if entries or with_index:
                self._write_chunk(block, entries, block.index if with_index else None)
            changes.checkpoints |= block_record(self.chunks.generation, block)
        if is_last:
            self._summaries[block.number] = Summary.of(block.index, block.index_chunk)
            if len(self.xcom_keys) <= MAX_XCOM_KEYS:
                self.xcom_keys |= dict.fromkeys(block.xcom_keys)
            del self._open[block.number]

    def _apply(
        self, opened: OpenBlock, outcomes: list[Outcome], changes: Changes
    ) -> list[tuple[int, str]]:
        """Record the outcomes and write each chunk that fills. Returns the entries left over."""
        block = opened.block
        states, chunks = block.index.states, block.index.chunks
        before = bytes(states)
        entries: list[tuple[int, str]] = []
        chars = 0
        for outcome in outcomes:
            offset, entry = outcome.offset, outcome.entry
            if entry and outcome.state in FAILURES:
                changes.failures.append(_report(opened.indexes[offset], entry))
            elif states[offset] in FAILURES:
                changes.recovered.append(opened.indexes[offset])
            block.record(offset, outcome.state, outcome.digest)
            for key in outcome.xcom_keys:
                if len(block.xcom_keys) <= MAX_XCOM_KEYS and key not in block.xcom_keys:
                    block.xcom_keys.append(key)
            chunks[offset] = block.next_chunk if entry else NO_CHUNK
            if entry:
                entries.append((offset, entry))
                chars += len(entry)
                if chars > CHUNK_CHARS:
                    self._write_chunk(block, entries, None)
                    entries, chars = [], 0
        self.counts.update({state: states.count(state) - before.count(state) for state in State})
        return entries

    def _write_chunk(
        self, block: Block, entries: list[tuple[int, str]], index: Index | None
    ) -> None:
        if self._is_resumed:
            # A process that died may have left this chunk, and overwriting would leak its file.
            self.chunks.discard(block.number, block.next_chunk)
        self.chunks.write(block.number, block.next_chunk, entries, index)
        block.next_chunk += 1


def _report(index: int, entry: str) -> FailureReport:
    failure = Failure.decode(entry)
    return FailureReport(index, failure.try_number, failure.input_text, failure.error)
