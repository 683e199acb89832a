"""The secrets that a Connection, a Variable or a task's data holds, for a `Masker` to learn."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec

from turbofan.core.spec import ParamSpec
from turbofan.masking import places
from turbofan.masking.names import Sensitive

MOST_IN_DATA = 10_000
"""Beyond this many, values under a name such as `tokens` are data rather than credentials."""

_encode = msgspec.msgpack.Encoder(
    enc_hook=lambda value: str(value) if isinstance(value, str) else None
).encode


def in_variable(sensitive: Sensitive, key: str, value: str | None) -> Iterator[str]:
    if not value or not (sensitive.matches(key) or places.may_have_any(sensitive, value)):
        return
    if sensitive.matches(key):
        yield value
    # As the JSON spells them too, since the text may be escaped further as a whole.
    yield from _in_text(sensitive, value)
    try:
        decoded = json.loads(value)
    except (ValueError, RecursionError):
        decoded = value
    for text, is_hidden in _strings(sensitive, decoded, key):
        if is_hidden:
            yield text
        yield from places.assigned_values(sensitive, text)
        yield from _in_text(sensitive, text)


def in_connection(
    sensitive: Sensitive, host: str | None, password: str | None, extra: Any
) -> Iterator[str]:
    if password:
        yield password
    yield from in_variable(sensitive, "", extra if isinstance(extra, str) else json.dumps(extra))
    if host:
        yield from places.assigned_values(sensitive, host)
        for place in places.in_host(sensitive, host):
            yield from {host[place.start : place.end], unquote(host[place.start : place.end])}


def in_environment(sensitive: Sensitive, name: str, text: str) -> Iterator[str]:
    if name.startswith("AIRFLOW_VAR_"):
        yield from in_variable(sensitive, name.removeprefix("AIRFLOW_VAR_"), text)
    elif name.startswith("AIRFLOW_CONN_") and isinstance(fields := places.parse(text), dict):
        host, password = (str(fields.get(field) or "") for field in ("host", "password"))
        yield from in_connection(sensitive, host, password, fields.get("extra"))
    elif name.startswith("AIRFLOW_CONN_"):
        # Airflow allows a second scheme, as in `http://https://user:password@host`.
        address, _, query = text.partition("?")
        extra = dict(parse_qsl(query))
        yield from in_connection(sensitive, address.rpartition("://")[2], None, extra)


def in_data(sensitive: Sensitive, value: Any, name: str | None = None) -> list[str]:
    """In an XCom, a conf or the like."""
    whole = as_text(value)
    if not (sensitive.matches(name) or sensitive.may_occur_in(whole) or places.may_have_url(whole)):
        return []
    found = (
        secret
        for text, is_hidden in _strings(sensitive, value, name)
        for secret in ([text] if is_hidden else _in_text(sensitive, text))
    )
    return list(islice(found, MOST_IN_DATA))


def in_call(sensitive: Sensitive, value: Any, name: str | None) -> Iterator[str]:
    """In the arguments of the SDK's `mask_secret`. A name makes it a secret only if it says so."""
    if name is None and isinstance(value, str | list):
        parts = [value] if isinstance(value, str) else value
        yield from (part for part in parts if isinstance(part, str))
    if isinstance(value, str):
        yield from in_variable(sensitive, name or "", value)
    else:
        yield from in_data(sensitive, value, name)


def in_params(
    sensitive: Sensitive, params: Mapping[str, ParamSpec], conf: Mapping[str, Any]
) -> list[str]:
    """In a run's conf, and in the defaults of its DAG's params."""
    if not params and not conf:
        return []
    defaults = {name: param.default for name, param in params.items()}
    found = in_data(sensitive, [defaults, conf])
    for name, param in params.items():
        if is_secret(param):
            # A default that holds a secret is no secret as a whole, but what replaces it may be.
            given = [conf.get(name), None if param.holds_secret else param.default]
            found += (text for text, _ in _strings(sensitive, given, None))
    return found


def is_secret(param: ParamSpec) -> bool:
    """Whatever its name."""
    return param.holds_secret or param.schema.get("format") == "password"


def as_text(value: Any) -> str:
    """A text with every string of the value in it, unescaped. Much faster than a walk."""
    try:
        return _encode(value).decode(errors="replace")
    except (OverflowError, RecursionError, TypeError, ValueError):
        return "\n".join(text for text, _ in _strings(Sensitive(()), value, None))


def _in_text(sensitive: Sensitive, text: str) -> Iterator[str]:
    for place in places.in_output(sensitive, text):
        written = text[place.start : place.end]
        yield written
        with suppress(ValueError):
            yield unquote(written) if place.kind == "url" else json.loads(f'"{written}"')


def _strings(sensitive: Sensitive, value: Any, name: str | None) -> Iterator[tuple[str, bool]]:
    """Each string, and whether it lies under a sensitive name."""
    pending, seen = [(value, sensitive.matches(name))], set()
    while pending:
        value, is_hidden = pending.pop()
        if isinstance(value, str):
            yield value, is_hidden
        elif isinstance(value, dict | list | tuple) and (id(value), is_hidden) not in seen:
            seen.add((id(value), is_hidden))
            pairs = value.items() if isinstance(value, dict) else ((None, part) for part in value)
            # The SDK stores an object with the name of its class, which is no secret.
            pending += [
                (part, is_hidden or sensitive.matches(key))
                for key, part in pairs
                if key != "__classname__"
            ]
