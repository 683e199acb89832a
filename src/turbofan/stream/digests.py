"""Fingerprints of arguments, by which a later try knows whether a stored result still applies.

They must be equal in every process for equal values. Where that cannot be had they differ,
which costs an item another run and never gives it a wrong result.
"""

import functools
import inspect
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

from turbofan.stream.blocks import DIGEST_BYTES
from turbofan.stream.results import StoredSequence
from turbofan.stream.values import Resolved


def describe(value: Any) -> bytes:
    try:
        return _ENCODER.encode(value)
    except Exception:
        if type(value) in (dict, list, tuple):
            parts = value.items() if type(value) is dict else enumerate(value)
            return _ENCODER.encode([(describe(key), describe(each)) for key, each in parts])
        return ascii(value).encode()


def digest(description: bytes) -> bytes:
    return blake2b(description, digest_size=DIGEST_BYTES).digest()


def _simplify(value: Any) -> Any:
    if isinstance(value, Resolved):
        return value.value
    if isinstance(value, StoredSequence):
        return value.manifests
    if isinstance(value, LazyXComSequence):
        return value[:]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.isroutine(value) or inspect.isclass(value):
        # Only the name, so that fixing the code for the failed items keeps the finished ones.
        return value.__qualname__
    try:
        # What pickle would store. A repr may leave things out, as a long array's does.
        state = value.__reduce_ex__(4)
    except TypeError:
        return type(value)
    return state if isinstance(state, str) else [*state[:3], *(list(s or ()) for s in state[3:5])]


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_simplify, order="deterministic")
