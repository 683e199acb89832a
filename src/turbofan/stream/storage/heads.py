"""How far a running generator or stream has got, for the eager streams that follow it.

A head names only chunks that are stored. The scheduler keeps the newest one of each attempt in
memory, so an eager stream never reads what an earlier try left.
"""

from typing import Any

import msgspec
from airflow.sdk.execution_time import task_runner
from msgspec import Struct

from turbofan.bridge.patches.stream import on_turbofan
from turbofan.protocol.streams import GetStreamHeads, Producer, ReportStream, StreamHeads
from turbofan.stream.storage.results import Manifest

_FOLLOWED = "has_eager_stream"


class Head(Struct, frozen=True):
    manifest: Manifest
    """Its last block may have items that are pending."""
    settled: int
    """How many of the task instance's items, from its first, have an outcome in this process."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str) -> "Head":
        return msgspec.json.decode(text, type=cls)


def note_followed(task: Any) -> None:
    vars(task)[_FOLLOWED] = True


def is_followed(task: Any) -> bool:
    return on_turbofan() and _FOLLOWED in vars(task)


def publish(head: Head) -> None:
    task_runner.SUPERVISOR_COMMS.send(msgspec.to_builtins(ReportStream(head=head.encode())))


def producers(task_id: str) -> tuple[Producer, ...]:
    """The instances of a task of the same run."""
    reply = task_runner.SUPERVISOR_COMMS.send(msgspec.to_builtins(GetStreamHeads(task_id)))
    return msgspec.convert(reply, StreamHeads).instances
