"""Entries in chunks, each of them one XCom that goes through the configured backend."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from airflow.sdk.execution_time.xcom import XCom
from msgspec import Struct

from turbofan.errors import Unavailable
from turbofan.protocol.work import STREAM_PREFIX
from turbofan.stream.storage.blocks import Index

CHUNK_CHARS = 1_000_000
"""A chunk ends with the entry that takes it past this size."""


class Unreadable(Unavailable):
    """Stored values cannot be fetched. That is no fault of the item which needed them."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Unreadable(f"Cannot read {what}: {error}") from error


class Chunk(Struct, frozen=True):
    entries: dict[int, str]
    """By the item's offset in its block."""
    index: Index | None
    chars: int


class Chunks(Struct, frozen=True):
    """Those of one task instance."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    generation: str
    """New whenever the stream starts over, so that no reader mixes the results of two runs."""

    @classmethod
    def of(cls, ti: Any, generation: str | None = None) -> "Chunks":
        generation = generation or secrets.token_hex(6)
        return cls(ti.dag_id, ti.run_id, ti.task_id, ti.map_index, generation)

    def write(
        self, block: int, chunk: int, entries: Sequence[tuple[int, str]], index: Index | None
    ) -> None:
        # One string costs the layers below nothing, where a list would cost each per item.
        value = {"entries": "\n".join([f"{offset} {line}" for offset, line in entries])}
        if index:
            value["index"] = msgspec.json.encode(index).decode()
        XCom.set(value=value, **self._address(block, chunk))

    def read(self, block: int, chunk: int) -> Chunk:
        with reading(f"the results of task {self.task_id!r}"):
            value = XCom.get_one(**self._address(block, chunk))
        if not isinstance(value, dict):
            raise Unreadable(
                f"Some results of task {self.task_id!r} are gone: it was cleared since, or its "
                "XComs were deleted. Clear it together with its downstream tasks."
            )
        pairs = (line.split(" ", 1) for line in value["entries"].splitlines())
        index = msgspec.json.decode(value["index"], type=Index) if "index" in value else None
        return Chunk({int(offset): line for offset, line in pairs}, index, len(value["entries"]))

    def discard(self, block: int, chunk: int) -> None:
        address = self._address(block, chunk)
        if XCom.get_one(**address) is not None:
            XCom.delete(**address)

    def _address(self, block: int, chunk: int) -> dict[str, Any]:
        return {
            "key": f"{STREAM_PREFIX}{self.generation}.{block}.{chunk}",
            "dag_id": self.dag_id,
            "run_id": self.run_id,
            "task_id": self.task_id,
            "map_index": self.map_index,
        }
