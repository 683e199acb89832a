"""Fingerprints of arguments, by which a later try knows whether a stored result still applies.

They must be equal in every process for equal values. Where that cannot be had they differ,
which costs an item another run and never gives it a wrong result. A stream keeps the version of
the rules that it began with, which its checkpoints name.
"""

import functools
import inspect
import marshal
import secrets
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec
from airflow.sdk import DAG
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from turbofan.bridge.sdk import DependencyMixin
from turbofan.stream.arguments import Resolved
from turbofan.stream.copies import SCALARS
from turbofan.stream.storage.blocks import DIGEST_BYTES
from turbofan.stream.storage.results import Manifest, StoredSequence

DIGEST_VERSION = 2
"""Version 1 took a tuple for a list, and ignored the order of a plain dict's keys."""

_MARSHAL_WITHOUT_REFERENCES = 2
_EMPTY_HASH = blake2b(digest_size=DIGEST_BYTES)
_encode_sorted = msgspec.msgpack.Encoder(order="deterministic").encode


def describe(value: Any, version: int = DIGEST_VERSION) -> bytes:
    try:
        if _is_plain(value):
            if version == 1:
                return _encode_sorted(value)
            return marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES)
    except Exception:  # a cycle, or what version 1 could not encode
        pass
    try:
        return _describe_slowly(value, {}, version).encode()
    except Exception:
        return secrets.token_bytes(DIGEST_BYTES)


def digest(description: bytes) -> bytes:
    hasher = _EMPTY_HASH.copy()
    hasher.update(description)
    return hasher.digest()


def _is_plain(value: Any) -> bool:
    """The encoders take more, but forget the classes: `Add(1)` would equal `Delete(1)`."""
    kind = type(value)
    if kind is dict:
        for part in value.values():
            if type(part) not in SCALARS and not _is_plain(part):
                return False
        return True
    if kind is list or kind is tuple:
        return SCALARS.issuperset(map(type, value)) or all(map(_is_plain, value))
    return kind in SCALARS


def _describe_slowly(value: Any, seen: dict[int, tuple[int, Any]], version: int) -> str:
    kind = type(value)
    if kind in SCALARS:
        return hex(value) if kind is int else ascii(value)
    if id(value) in seen:
        return f"#{seen[id(value)][0]}"
    seen[id(value)] = len(seen), value  # kept alive, so that its id is not used again
    name = kind.__name__ if version > 1 else ""
    if kind in (set, frozenset):
        return name + str(sorted(_describe_slowly(each, seen.copy(), version) for each in value))
    if kind is dict:
        parts = value.items()
    else:
        parts = value if kind in (list, tuple) else [_simplify(value, version)]
    return f"{name}({','.join(_describe_slowly(each, seen, version) for each in parts)})"


def _simplify(value: Any, version: int) -> Any:
    if isinstance(value, Resolved):
        return value.value
    if isinstance(value, DAG | DependencyMixin):
        return repr(value)
    if isinstance(value, StoredSequence):
        return value.manifests if version == 1 else [value.key, value.manifests]
    if isinstance(value, Manifest):
        if version > 1 and value.values_digest:
            return value.values_digest
        return [Manifest, (value.chunks, value.share, value.blocks, value.multiple_outputs)]
    if isinstance(value, LazyXComSequence):
        return value[:]
    if isinstance(value, memoryview) and version > 1:
        return value.tobytes()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismodule(value):
        return value.__name__
    if inspect.isroutine(value) or inspect.isclass(value):
        # Not its code, so that fixing that for the failed items keeps the finished ones.
        return [value.__qualname__, getattr(value, "__self__", None)]
    try:
        # What pickle would store. A repr may leave things out, as a long array's does.
        state = value.__reduce_ex__(4)
    except TypeError:
        return type(value)
    return state if isinstance(state, str) else [*state[:3], *(list(s or ()) for s in state[3:5])]
