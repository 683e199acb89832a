"""The values that tasks store: their limits, and how a large XCom travels.

The worker and the scheduler each serve everybody from one event loop, and the store has one writer
at a time. So none of them is ever given a large XCom whole. The task's own process cuts its JSON
into parts, and sends each as a request. Its `SetXCom` then names that *upload* in place of a value,
and so makes all of it visible at once. A reader that says `in_parts` gets a `LargeXCom` in place of
the value, and asks for each part.
"""

import json
from typing import Any

import msgspec
from msgspec import Struct

from turbofan.errors import Invalid

MAX_VALUE_BYTES = 64 * 1024 * 1024
MAX_KEY_CHARS = 512
LARGE_BYTES = 1024 * 1024
PART_CHARS = 256 * 1024
MAX_PARTS = MAX_VALUE_BYTES // PART_CHARS


class LargeXCom(Struct, frozen=True):
    """Travels as an extension of msgpack, which no stored value can be mistaken for."""

    run: int
    task_id: str
    map_index: int
    key: str
    upload: str
    parts: int

    def as_extension(self) -> msgspec.msgpack.Ext:
        return msgspec.msgpack.Ext(1, msgspec.msgpack.encode(self))

    @classmethod
    def from_extension(cls, data: memoryview) -> "LargeXCom":
        return msgspec.msgpack.decode(data, type=cls)


def encode(what: str, key: str, value: Any) -> msgspec.Raw:
    """A value as JSON, once it and its key are known to be fit to store."""
    check_key(what, key)
    data = msgspec.json.encode(value)
    if len(data) > MAX_VALUE_BYTES:
        raise Invalid(
            f"The value of {what} {key!r} has {len(data):,} bytes, and the limit is "
            f"{MAX_VALUE_BYTES:,}. Write it to a file or to object storage and pass its path, "
            "or set [core] xcom_backend."
        )
    # msgspec writes NaN and infinity as null, which would change the value in silence.
    if b"null" in data:
        try:
            json.dumps(value, allow_nan=False, default=str)
        except ValueError:
            raise Invalid(
                f"The value of {what} {key!r} holds NaN or infinity, which JSON cannot. "
                "Replace them, with None for example."
            ) from None
    return msgspec.Raw(data)


def check_key(what: str, key: str) -> None:
    if not 0 < len(key) <= MAX_KEY_CHARS or "\0" in key:
        raise Invalid(
            f"The key of {what} {key[:60]!r} needs 1 to {MAX_KEY_CHARS} characters and no NUL."
        )
