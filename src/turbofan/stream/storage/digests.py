"""Fingerprints of arguments, by which a later try knows whether a stored result still applies.

They must be equal in every process for equal values. Where that cannot be had they differ,
which costs an item another run and never gives it a wrong result.
"""

import functools
import inspect
import secrets
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec
from airflow.sdk import DAG
from airflow.sdk.definitions._internal.mixins import DependencyMixin
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from turbofan.stream.item.values import SCALARS, Resolved
from turbofan.stream.storage.blocks import DIGEST_BYTES
from turbofan.stream.storage.results import StoredSequence


def describe(value: Any) -> bytes:
    try:
        if _is_plain(value):
            return _ENCODER.encode(value)
    except Exception:  # a cycle, a huge integer, or keys that have no order
        pass
    try:
        return _describe_slowly(value, {}).encode()
    except Exception:
        return secrets.token_bytes(DIGEST_BYTES)


def digest(description: bytes) -> bytes:
    return blake2b(description, digest_size=DIGEST_BYTES).digest()


def _is_plain(value: Any) -> bool:
    """The encoder takes much more, but forgets the classes: `Add(1)` would equal `Delete(1)`."""
    kind = type(value)
    if kind not in (dict, list, tuple):
        return kind in SCALARS
    parts = value.values() if kind is dict else value
    return SCALARS.issuperset(map(type, parts)) or all(map(_is_plain, parts))


def _describe_slowly(value: Any, seen: dict[int, tuple[int, Any]]) -> str:
    kind = type(value)
    if kind in SCALARS:
        return hex(value) if kind is int else ascii(value)
    if id(value) in seen:
        return f"#{seen[id(value)][0]}"
    seen[id(value)] = len(seen), value  # kept alive, so that its id is not used again
    if kind in (set, frozenset):
        return str(sorted(_describe_slowly(each, seen.copy()) for each in value))
    parts = (
        value.items() if kind is dict else value if kind in (list, tuple) else [_simplify(value)]
    )
    return f"({','.join(_describe_slowly(each, seen) for each in parts)})"


def _simplify(value: Any) -> Any:
    if isinstance(value, Resolved):
        return value.value
    if isinstance(value, DAG | DependencyMixin):
        return repr(value)
    if isinstance(value, StoredSequence):
        return value.manifests
    if isinstance(value, LazyXComSequence):
        return value[:]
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


_ENCODER = msgspec.msgpack.Encoder(order="deterministic")
