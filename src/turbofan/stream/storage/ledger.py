"""Which items are done. Outcomes come in, and chunks and checkpoints go out.

A commit writes the new chunks first and the checkpoints last. So a checkpoint never names
what is not stored, and a process may die at any point.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from turbofan.protocol.streams import FailureReport
from turbofan.stream.storage.blocks import (
    FAILURES,
    NO_CHUNK,
    SUCCEEDED,
    UNDER_WAY,
    UNKNOWN_TOTAL,
    VACANT,
    Block,
    Followed,
    Index,
    Share,
    State,
    StepState,
    Summary,
    Vacancies,
)
from turbofan.stream.storage.checkpoints import Checkpoints, Header, block_record, header_record
from turbofan.stream.storage.chunks import CHUNK_CHARS, Chunks
from turbofan.stream.storage.digests import DIGEST_VERSION
from turbofan.stream.storage.entries import ItemFailure
from turbofan.stream.storage.heads import Head, is_followed
from turbofan.stream.storage.moved import MovedItems
from turbofan.stream.storage.results import Manifest

MAX_XCOM_KEYS = 100
"""Items may push any number of keys, and this many of them are published."""


@dataclass(slots=True, eq=False)
class OpenBlock:
    """A block with items still to run or to commit."""

    block: Block
    indexes: range
    examined: int = 0
    """How many of its items the feeder has either queued or found to be done."""
    unsettled: set[int] = field(default_factory=set)
    """The offsets of those that it has queued, until their outcomes are committed."""


class Outcome(Struct, gc=False):
    owner: OpenBlock
    offset: int
    digest: bytes
    state: State
    entry: str | None
    xcom_keys: Sequence[str]
    steps: bytes
    at: float
    """On the monotonic clock."""


@dataclass
class LedgerChanges:
    """What is left of a commit once its chunks are written."""

    checkpoints: dict[str, str] = field(default_factory=dict)
    failures: list[FailureReport] = field(default_factory=list)
    recovered: list[int] = field(default_factory=list)


def header_to_resume(ti: Any, shards: int) -> Header:
    """That of the earlier processes, or a new one with no blocks."""
    earlier = Checkpoints(ti.id).read_header()
    if earlier and earlier.shards == shards:
        return earlier
    return Header(Chunks.of(ti).generation, shards, 0, DIGEST_VERSION, keeps_indexes=True)


def after_a_move(header: Header, ti: Any, total: int) -> Header:
    """A new generation, if items may have come in among those that the stream has finished."""
    if header.whole is None or header.whole[0] == total or header.whole[1] == ti.max_tries:
        return header
    old = (header.generation, header.blocks)
    return replace(
        header, generation=Chunks.of(ti).generation, blocks=0, whole=None, moved_from=old
    )


class Ledger:
    """The feeder opens blocks, and the committer alone changes them."""

    def __init__(
        self,
        ti: Any,
        share: Share,
        fixed_digest: bytes,
        header: Header,
        steps: int,
        followed: Followed,
    ) -> None:
        """`steps` is 0 for a stream of one task, whose items' states say all."""
        self.share = share
        self.header = header
        self.counts: Counter[int] = Counter()
        """Of committed items, by state."""
        self.step_counts: list[Counter[int]] = [Counter() for _ in range(steps)]
        self.xcom_keys: dict[str, None] = {}
        self.checkpoints = Checkpoints(ti.id)
        self.chunks = Chunks.of(ti, header.generation)
        self.moved: MovedItems | None = None
        if header.moved_from:
            generation, blocks = header.moved_from
            old = Chunks.of(ti, generation)
            self.moved = MovedItems(self.checkpoints, old, blocks, fixed_digest, steps)
        self._ti = ti
        self._fixed_digest = fixed_digest
        self._followed = followed
        self._is_followed = is_followed(ti.task)
        self._earlier_blocks = header.blocks
        self._stored_header = header
        self._final_total: int | None = None
        self._open: dict[int, OpenBlock] = {}
        self._summaries: dict[int, Summary] = {}
        self._vacancies: dict[int, Vacancies] = {}
        self._read_chunk = lru_cache(4)(self.chunks.read)

    @property
    def is_complete(self) -> bool:
        return len(self._summaries) == self.share.blocks

    @property
    def total(self) -> int | None:
        """The items of this task instance, without those that have been found absent."""
        if self.share.total == UNKNOWN_TOTAL:
            return None
        return len(self.share.indexes) - self.counts[State.ABSENT]

    @property
    def failed(self) -> int:
        return sum(self.counts[state] for state in FAILURES)

    @property
    def skipped(self) -> int:
        return self.counts[State.SKIPPED] + self.counts[State.SKIPPED_LATE]

    def manifest(self) -> Manifest:
        summaries = tuple(self._summaries[number] for number in range(self.share.blocks))
        return Manifest(self.chunks, self.share, summaries, vacancies=self._vacancies)

    def head(self) -> Head | None:
        """What is committed, up to the first item that is not. Only if a stream follows."""
        if not self._is_followed:
            return None
        summaries: list[Summary] = []
        settled = 0
        while summary := self._summaries.get(len(summaries)):
            settled += len(self.share.indexes_of(len(summaries)))
            summaries.append(summary)
        opened = self._open.get(len(summaries))
        if opened and opened.block.index_chunk != NO_CHUNK:
            examined = opened.examined  # first, since the feeder changes it last
            settled += min([examined, *opened.unsettled.copy()])
            summaries.append(Summary.of(opened.block.index, opened.block.index_chunk))
        return Head(Manifest(self.chunks, self.share, tuple(summaries)), settled)

    def recall(self) -> Iterator[list[FailureReport]]:
        """Count what earlier processes did, and give their failures a block at a time."""
        for number in range(min(self.share.blocks, self._earlier_blocks)):
            block = self._load(number, self.share)
            self._count(block, 1)
            index, reports = block.index, []
            failed = [offset for offset, state in enumerate(index.states) if state in FAILURES]
            for chunk in {index.chunks[offset] for offset in failed}:
                entries = self.chunks.read(number, chunk).entries
                reports += [
                    _report(self.share.indexes_of(number)[offset], entries[offset])
                    for offset in failed
                    if index.chunks[offset] == chunk
                ]
            if reports:
                yield reports

    # For the feeder.

    def open(self, number: int) -> OpenBlock:
        block = self._load(number, self.share)
        self._open[number] = opened = OpenBlock(block, self.share.indexes_of(number))
        return opened

    def entry_of(self, block: Block, offset: int) -> str:
        """What an earlier process stored for an item that has not been queued yet."""
        return self._read_chunk(block.number, block.index.chunks[offset]).entries[offset]

    def end_input(self, total: int) -> None:
        self._final_total = total

    # For the committer.

    def commit(self, outcomes: Sequence[Outcome]) -> LedgerChanges:
        changes = LedgerChanges()
        if self._final_total not in (None, self.share.total):
            self._cut(replace(self.share, total=self._final_total), changes)
        by_block: dict[OpenBlock, list[Outcome]] = {each: [] for each in self._open.copy().values()}
        for outcome in outcomes:
            by_block[outcome.owner].append(outcome)
        for opened, own in by_block.items():
            self._commit_block(opened, own, changes)
        if self.is_complete:
            self.header = replace(self.header, whole=(self.share.total, self._ti.max_tries))
        return changes

    def header_records(self, **notes: Any) -> dict[str, str]:
        """The header with these fields changed, unless it is stored like that or has no block."""
        self.header = replace(self.header, **notes)
        if self.header == self._stored_header or not self.header.blocks:
            return {}
        self._stored_header = self.header
        return header_record(self.header)

    def forget(self) -> None:
        self.checkpoints.delete(self.header)

    def _load(self, number: int, share: Share) -> Block:
        size = len(share.indexes_of(number))
        now = (self._fixed_digest, self._ti.try_number, self._ti.max_tries, self._followed)
        if number < self._earlier_blocks and (
            block := self.checkpoints.read(self.chunks.generation, number)
        ):
            block.carry_over(size, *now)
            return block
        return Block(number, Index.empty(size), bytearray(), *now)

    def _count(self, block: Block, sign: int) -> None:
        states, steps = block.index.states, len(self.step_counts)
        self.counts.update({state: sign * states.count(state) for state in State})
        for step, counts in enumerate(self.step_counts):
            own = block.steps[step : len(states) * steps : steps]
            counts.update({state: sign * own.count(state) for state in StepState})

    def _cut(self, share: Share, changes: LedgerChanges) -> None:
        """The input has ended. Forget the items that earlier processes had beyond its end."""
        before, self.share = self.share, share
        last = max(self._open)  # the feeder found the end in it
        for number in range(last, max(last + 1, self._earlier_blocks)):
            block = self._open[number].block if number == last else self._load(number, before)
            size = len(share.indexes_of(number))
            beyond = zip(before.indexes_of(number)[size:], block.index.states[size:], strict=True)
            changes.recovered += [index for index, state in beyond if state in FAILURES]
            self._count(block, -1)
            block.resize(size)
            self._count(block, 1)
        self._open[last].indexes = share.indexes_of(last)
        if last >= share.blocks:
            del self._open[last]

    def _commit_block(
        self, opened: OpenBlock, outcomes: list[Outcome], changes: LedgerChanges
    ) -> None:
        block = opened.block
        opened.unsettled.difference_update(
            [each.offset for each in outcomes if each.state is not UNDER_WAY]
        )
        is_last = opened.examined == len(opened.indexes) and not opened.unsettled
        if outcomes or ((is_last or self._is_followed) and block.index_chunk == NO_CHUNK):
            entries = self._apply(opened, outcomes, changes)
            with_index = (is_last and block.has_entries) or self._is_followed
            block.index_chunk = block.next_chunk if with_index else NO_CHUNK
            if entries or with_index:
                self._write_chunk(block, entries, block.index if with_index else None)
            changes.checkpoints |= block_record(self.chunks.generation, block)
            if block.number >= self.header.blocks:
                self.header = replace(self.header, blocks=block.number + 1)
        if is_last:
            self._summaries[block.number] = Summary.of(block.index, block.index_chunk)
            if any(vacant := [block.index.states.count(state) for state in VACANT]):
                self._vacancies[block.number] = Vacancies(*vacant)
            if len(self.xcom_keys) <= MAX_XCOM_KEYS:
                self.xcom_keys |= dict.fromkeys(block.xcom_keys)
            del self._open[block.number]

    def _apply(
        self, opened: OpenBlock, outcomes: list[Outcome], changes: LedgerChanges
    ) -> list[tuple[int, str]]:
        """Record the outcomes and write each chunk that fills. Returns the entries left over."""
        block = opened.block
        states, chunks = block.index.states, block.index.chunks
        self._count(block, -1)
        entries: list[tuple[int, str]] = []
        chars = 0
        for outcome in outcomes:
            offset, entry = outcome.offset, outcome.entry
            if outcome.state is not SUCCEEDED and entry and outcome.state in FAILURES:
                changes.failures.append(_report(opened.indexes[offset], entry))
            elif states[offset] and states[offset] in FAILURES:
                changes.recovered.append(opened.indexes[offset])
            block.record(offset, outcome.state, outcome.digest)
            if self.step_counts:
                block.record_steps(offset, outcome.steps or bytes(len(self.step_counts)))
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
        self._count(block, 1)
        return entries

    def _write_chunk(
        self, block: Block, entries: list[tuple[int, str]], index: Index | None
    ) -> None:
        if self._earlier_blocks:
            # A process that died may have left this chunk, and overwriting would leak its file.
            self.chunks.discard(block.number, block.next_chunk)
        self.chunks.write(block.number, block.next_chunk, entries, index)
        block.next_chunk += 1


def _report(index: int, entry: str) -> FailureReport:
    failure = ItemFailure.decode(entry)
    return FailureReport(index, failure.try_number, failure.input_text, failure.error, failure.step)
