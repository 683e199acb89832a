"""The users' own classes: how a value names one, and when that name is followed.

Building an object runs its class's code, so `[core] allowed_deserialization_classes` must allow
it, as in Airflow. An enum member or a subclass of a type that has a form is built without such
code, so it is enough that its module is loaded.
"""

import collections
import dataclasses
import enum
import functools
import pkgutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs
import pydantic

from turbofan.bridge import sdk

_TRUSTED_MODULES = (
    *("collections.", "http.", "markupsafe.", "multidict.", "pendulum."),
    *("bson.int64.", "google.api_core.datetime_helpers.", "proto.datetime_helpers."),
    "psycopg2.extras.",
)
"""Their subclasses turn up in the results of queries and clients, and may always be imported."""


def name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def find_loaded(name: str) -> Any:
    """What has this name in a module that is imported already, or `None`."""
    path = name.split(".")
    for length in range(len(path) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(path[:length]))
        if found is not None:
            for part in path[length:]:
                found = getattr(found, part, None)
            return found
    return None


def _is_allowed(name: str) -> bool:
    return name in sdk.registered_classes or bool(sdk.is_allowed_class(name))


def find_subclass(name: str, base: type) -> Any:
    found = find_loaded(name)
    if found is None and (name.startswith(_TRUSTED_MODULES) or _is_allowed(name)):
        with suppress(ImportError, AttributeError, ValueError):
            found = pkgutil.resolve_name(name)
    return found if isinstance(found, type) and issubclass(found, base) else None


def import_allowed(name: str) -> Any:
    if not _is_allowed(name):
        raise ImportError(
            f"A value of class {name} cannot be read, since [core] "
            "allowed_deserialization_classes does not name it. Add it there, or send a dict."
        )
    return sdk.import_string(name)


def field_names(kind: type) -> list[str] | None:
    """Those of a named tuple."""
    return list(kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


@functools.lru_cache(256)
def named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """Drivers and `itertuples()` make a class for each query, so the reader makes one like it."""
    found = find_subclass(name, tuple)
    if found and field_names(found) == list(fields):
        return found
    return collections.namedtuple(name.rpartition(".")[2], fields, rename=True)


def attributes_of(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def set_attributes(value: Any, attributes: Mapping[str, Any]) -> Any:
    for name, attribute in attributes.items():
        object.__setattr__(value, name, attribute)
    return value


def record_fields(kind: type) -> dict[str, str | None]:
    """The fields of a dataclass or an attrs class, each with its argument in `__init__`, if any."""
    if attrs.has(kind):
        return {field.name: field.alias if field.init else None for field in attrs.fields(kind)}
    return {field.name: field.name if field.init else None for field in dataclasses.fields(kind)}


def without_classes(payload: Any) -> Any:
    """A trigger's event, with an enum member as its value and a record or model as a dict.

    Airflow hands them over so, and operators compare and index them accordingly.
    """
    kind = type(payload)
    if kind is dict:
        return {without_classes(key): without_classes(each) for key, each in payload.items()}
    if kind in (list, tuple, set, frozenset):
        return kind(map(without_classes, payload))
    if isinstance(payload, enum.Enum):
        return without_classes(payload.value)
    if isinstance(payload, pydantic.BaseModel):
        return without_classes(payload.model_dump())
    if dataclasses.is_dataclass(kind) or attrs.has(kind):
        return {name: without_classes(getattr(payload, name)) for name in record_fields(kind)}
    return payload


def build_record(kind: Any, values: Mapping[str, Any]) -> Any:
    """`__init__` sets what is no field. The fields are then put back, as it may convert them."""
    fields = record_fields(kind)
    arguments = {
        argument: value for name, value in values.items() if (argument := fields.get(name, name))
    }
    try:
        record = kind(**arguments)
    except Exception:  # it needs an `InitVar`, or cannot convert a value twice
        if values.keys() != fields.keys():
            raise
        record = object.__new__(kind)
    return set_attributes(record, values)
