"""What is stored of one item: a line of JSON.

An item is encoded as it ends. So a result that cannot be stored fails that item alone, and
nothing that changes the object later changes the result.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from turbofan.bridge.sdk import redact, redact_jwt
from turbofan.bridge.values.encoding import encode
from turbofan.stream.arguments import Resolved
from turbofan.stream.copies import SCALARS

MAX_TEXT_CHARS = 4000
_MAX_DEPTH = 32

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().raw_decode
_OWN_FORM = SCALARS - {bytes}


class Success(NamedTuple):
    value: Any
    xcoms: Mapping[str, Any] = {}
    """The item's other XComs. Like the value, they are encoded by `bridge.values`."""

    @classmethod
    def decode(cls, line: str) -> "Success":
        return cls(*_decode(line)[0])


class ItemFailure(NamedTuple):
    input: Any
    error: str
    try_number: int
    step: str = ""
    track: Any = None
    """In a pipeline, what the item's steps have given so far."""

    @classmethod
    def of(
        cls, arguments: Mapping[str, Any], error: BaseException, try_number: int, step: str = ""
    ) -> "ItemFailure":
        masked = _mask(_plain(arguments, 0))
        text = json.dumps(masked, ensure_ascii=False)
        message = _mask(f"{type(error).__name__}: {error}".removesuffix(": "))
        shown = masked if len(text) <= MAX_TEXT_CHARS else _shorten(text)
        return cls(shown, _shorten(message), try_number, step)

    @classmethod
    def decode(cls, line: str) -> "ItemFailure":
        return cls(*json.loads(line))

    def encode(self, track: Any = None) -> str:
        return _encode([*self[:-1], track])

    @property
    def input_text(self) -> str:
        if isinstance(self.input, str):
            return self.input
        return _shorten(json.dumps(self.input, ensure_ascii=False))


def encode_success(value: Any, xcoms: Mapping[str, Any] | None = None) -> str:
    stored = encode(value)
    if xcoms:
        return _encode([stored, xcoms])
    # The encoder sets itself up anew for all but a string, which takes longer than a quick item.
    return f"[{stored}]" if type(stored) is int else f"[{_encode(stored)}]"


def _plain(value: Any, depth: int) -> Any:
    """The value as JSON, in which the masker sees every string."""
    if isinstance(value, Resolved):
        return _plain(value.value, depth)
    if depth == _MAX_DEPTH:
        return "..."
    if isinstance(value, Mapping):
        return {_mask(str(key)): _plain(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(each, depth + 1) for each in value]
    if isinstance(value, str):
        return _mask(value)
    return value if type(value) in _OWN_FORM else _mask(repr(value))


def _mask(value: Any) -> Any:
    return redact_jwt(None, "", {"": redact(value, max_depth=_MAX_DEPTH + 1)})[""]


def _shorten(text: str) -> str:
    """Fit for a text column, which on PostgreSQL takes neither NUL nor half a surrogate pair."""
    if len(text) > MAX_TEXT_CHARS:
        text = text[: MAX_TEXT_CHARS - 1] + "…"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
