"""Checkpoints, in the task state: a header, and a record for each block.

They are sent straight to the supervisor. The SDK's accessor would put them in a custom state
backend, from which the scheduler could not delete them.
"""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

import msgspec
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import (
    DeleteTaskStateStore,
    ErrorResponse,
    GetTaskStateStore,
    SetTaskStateStore,
)
from msgspec import Struct

from turbofan.core.pace import BackOff
from turbofan.protocol.work import STREAM_PREFIX
from turbofan.stream.storage.blocks import Block

_HEADER_KEY = f"{STREAM_PREFIX}checkpoint"


class LateItems(Struct, frozen=True):
    """What keeps the lists of a `.batch()` the same when failed items of its input come in."""

    missed: tuple[int, ...] = ()
    """The indexes that had no value when their list was made."""
    batches: tuple[tuple[int, ...], ...] = ()
    """Those that have got one since, in lists that follow the others."""


class Header(Struct, frozen=True):
    generation: str
    shards: int
    blocks: int
    """The most that the stream has had in any try."""
    digest_version: int = 1
    keeps_indexes: bool = False
    """A failed item of the stream before leaves its index free. At first, it did not."""
    whole: tuple[int, int] | None = None
    """Once every item has had an outcome, their number and the task's `max_tries` then."""
    moved_from: tuple[str, int] | None = None
    """The generation whose outcomes this one takes over at other indexes, and its blocks."""
    late: dict[int, LateItems] = {}
    """For each `.batch()` in the input."""
    back_offs: dict[str, BackOff] = {}
    """By step."""

    @property
    def generations(self) -> list[tuple[str, int]]:
        return [(self.generation, self.blocks), *filter(None, [self.moved_from])]


class Checkpoints:
    def __init__(self, ti_id: UUID) -> None:
        self._ti_id = ti_id

    def read_header(self) -> Header | None:
        text = self._get(_HEADER_KEY)
        return msgspec.json.decode(text, type=Header) if text else None

    def read(self, generation: str, number: int) -> Block | None:
        text = self._get(_block_key(generation, number))
        return msgspec.json.decode(text, type=Block) if text else None

    def write(self, records: Mapping[str, str]) -> None:
        for key, text in records.items():
            _send(SetTaskStateStore(ti_id=self._ti_id, key=key, value=text, expires_at=None))

    def delete(self, header: Header) -> None:
        # Without the header the rest is never read, should the process die half-way.
        blocks = (_block_key(name, n) for name, count in header.generations for n in range(count))
        for key in (_HEADER_KEY, *blocks):
            _send(DeleteTaskStateStore(ti_id=self._ti_id, key=key))

    def _get(self, key: str) -> str | None:
        reply = _send(GetTaskStateStore(ti_id=self._ti_id, key=key))
        if not isinstance(reply, ErrorResponse):
            return str(reply.value)
        if reply.error != ErrorType.TASK_STORE_NOT_FOUND:
            raise AirflowRuntimeError(reply)
        return None


def header_record(header: Header) -> dict[str, str]:
    return {_HEADER_KEY: msgspec.json.encode(header).decode()}


def block_record(generation: str, block: Block) -> dict[str, str]:
    return {_block_key(generation, block.number): msgspec.json.encode(block).decode()}


def spare_chunks(ti_id: UUID, xcom_keys: list[str]) -> list[str]:
    """Of the XComs that stock Airflow would delete before a try, those that may go."""
    header = Checkpoints(ti_id).read_header() if xcom_keys else None
    if header is None:
        return xcom_keys
    kept = tuple(STREAM_PREFIX + name for name, _ in header.generations)
    return [key for key in xcom_keys if not key.startswith(kept)]


def _block_key(generation: str, number: int) -> str:
    return f"{STREAM_PREFIX}{generation}.{number}"


def _send(message: Any) -> Any:
    return task_runner.SUPERVISOR_COMMS.send(message)
