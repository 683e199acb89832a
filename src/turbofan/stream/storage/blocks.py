"""What is known of a stream's items, kept in blocks so that no record grows with the stream."""

from enum import IntEnum

from msgspec import Struct

BLOCK_ITEMS = 2048
DIGEST_BYTES = 8
NO_CHUNK = -1

Followed = tuple[tuple[int, int], ...]
"""Names the processes from which an eager stream has its input. Other streams have none."""


class State(IntEnum):
    PENDING = 0
    SUCCEEDED = 1
    SKIPPED = 2
    FAILED_EARLIER = 3
    """In an earlier try, so it is due to run again."""
    FAILED = 4
    FAILED_FOR_GOOD = 5
    """It runs again only after a clear."""
    UNDER_WAY = 6
    """Some steps of a pipeline have ended, and the entry holds what they gave."""
    ABSENT = 7
    """The stream before this one has no result at this index, though a retry may bring one."""
    SKIPPED_LATE = 8
    """Skipped after it had failed or been absent. The next stream has left its index free."""


SUCCEEDED, UNDER_WAY = State.SUCCEEDED, State.UNDER_WAY
"""For the code that runs for each item, since an enum's members are slow to look up."""
FAILURES = (State.FAILED_EARLIER, State.FAILED, State.FAILED_FOR_GOOD)
VACANT = (State.ABSENT, State.SKIPPED_LATE)
"""Such an item has no entry, but it keeps its index in the next stream, as a failed one does."""
UNKNOWN_TOTAL = 2**60
"""Stands for the number of items while the input is still being made."""


class StepState(IntEnum):
    """Of one step of a pipeline, for one item."""

    PENDING = 0
    SUCCEEDED = 1
    SKIPPED = 2
    UP_FOR_RETRY = 3
    FAILED = 4
    UPSTREAM_FAILED = 5
    STARTED = 6
    """It is queued or running. A later process takes this for pending."""


class Share(Struct, frozen=True):
    """The items of one task instance. Of N shards, each has every Nth item."""

    total: int
    """Of the whole stream."""
    shard: int = 0
    shards: int = 1

    @property
    def indexes(self) -> range:
        return range(self.shard, self.total, self.shards)

    @property
    def blocks(self) -> int:
        return -(-len(self.indexes) // BLOCK_ITEMS)

    def indexes_of(self, block: int) -> range:
        return self.indexes[block * BLOCK_ITEMS : (block + 1) * BLOCK_ITEMS]


class Index(Struct):
    """For each item of a block, its state and the chunk that holds its entry."""

    states: bytearray
    chunks: list[int]

    @classmethod
    def empty(cls, size: int) -> "Index":
        return cls(bytearray(size), [NO_CHUNK] * size)

    @property
    def failed(self) -> int:
        return sum(map(self.states.count, FAILURES))


class Block(Struct):
    """A checkpoint. Chunks are never rewritten, so it is the only thing that a commit changes."""

    number: int
    index: Index
    digests: bytearray
    """Of each item's own arguments."""
    fixed_digest: bytes
    """Of the arguments that all items share."""
    try_number: int
    max_tries: int
    followed: Followed = ()
    next_chunk: int = 0
    index_chunk: int = NO_CHUNK
    """The chunk that holds a copy of `index`, once no item is pending, if it has entries."""
    xcom_keys: list[str] = []
    steps: bytearray = bytearray()
    """In a pipeline, each item's `StepState` for each step."""
    once_missing: set[int] = set()
    """The offsets of the items that have ever failed or been absent."""
    is_from_this_try: bool = False
    """Set on loading. Then a failure stands whatever the item's arguments are by now, or one
    that hangs and whose arguments differ at each parse could restart the stream for ever."""
    of_earlier_input: set[int] = set()
    """The offsets of the failures that are excepted from that, as the producer has run since."""

    @property
    def has_entries(self) -> bool:
        index = self.index
        return bool(self.once_missing) or index.chunks.count(NO_CHUNK) < len(index.chunks)

    def digest_at(self, offset: int) -> bytearray:
        return self.digests[offset * DIGEST_BYTES : (offset + 1) * DIGEST_BYTES]

    def record(self, offset: int, state: State, digest: bytes) -> None:
        _put(self.digests, offset, digest)
        states = self.index.states
        if state is not SUCCEEDED:
            self.of_earlier_input.discard(offset)
            if state in _MISSING or states[offset] in _MISSING:
                self.once_missing.add(offset)
            if state is State.SKIPPED and offset in self.once_missing:
                state = State.SKIPPED_LATE
        states[offset] = state

    def record_steps(self, offset: int, steps: bytes) -> None:
        _put(self.steps, offset, steps)

    def resize(self, size: int) -> None:
        if size != len(self.index.states):
            states = self.index.states[:size].ljust(size, b"\0")
            self.index = Index(states, (self.index.chunks + [NO_CHUNK] * size)[:size])
            self.index_chunk = NO_CHUNK

    def carry_over(
        self, size: int, fixed_digest: bytes, try_number: int, max_tries: int, followed: Followed
    ) -> None:
        """Decide which of an earlier process's outcomes still stand."""
        changes: dict[State, State] = {}
        arguments_changed = fixed_digest != self.fixed_digest
        if arguments_changed:
            done = (State.SUCCEEDED, State.SKIPPED, State.SKIPPED_LATE, State.UNDER_WAY)
            changes |= dict.fromkeys(done, State.PENDING)
            self.steps = bytearray()
        self.is_from_this_try = try_number == self.try_number
        if not self.is_from_this_try:
            changes[State.FAILED] = State.FAILED_EARLIER
            was_cleared = max_tries != self.max_tries
            if was_cleared or arguments_changed:
                changes[State.FAILED_FOR_GOOD] = State.FAILED_EARLIER
        table = bytes.maketrans(bytes(changes), bytes(changes.values()))
        if (states := self.index.states.translate(table)) != self.index.states:
            self.index.states, self.index_chunk = states, NO_CHUNK
        self.resize(size)
        if followed != self.followed:
            self.followed = followed
            self.of_earlier_input = {at for at, state in enumerate(states) if state in FAILURES}
        self.fixed_digest, self.try_number, self.max_tries = fixed_digest, try_number, max_tries

    def stands(self, offset: int, digest: bytes) -> bool:
        """Whether the item with these arguments need not run in this process."""
        state = self.index.states[offset]
        if state in _DUE:
            return False
        if self.is_from_this_try and state in FAILURES and offset not in self.of_earlier_input:
            return True
        return self.digest_at(offset) == digest


_DUE = (State.PENDING, State.FAILED_EARLIER, State.UNDER_WAY)
_MISSING = (*FAILURES, State.ABSENT)


def _put(records: bytearray, offset: int, record: bytes) -> None:
    start = offset * len(record)
    if start == len(records):
        records += record
        return
    if start > len(records):
        records += bytes(start - len(records))
    records[start : start + len(record)] = record


class Vacancies(Struct, frozen=True, array_like=True):
    """How many items of a block are in each of the `VACANT` states."""

    absent: int
    skipped_late: int


class Summary(Struct, frozen=True, array_like=True):
    """Of a block with no item pending."""

    index_chunk: int
    succeeded: int
    failed: int

    @classmethod
    def of(cls, index: Index, index_chunk: int) -> "Summary":
        return cls(index_chunk, index.states.count(State.SUCCEEDED), index.failed)
