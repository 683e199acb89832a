"""A value as JSON."""

import dataclasses
import enum
import functools
import reprlib
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import attrs
import msgspec
import pydantic
from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence
from airflow.sdk.serde import serialize as serialize_as_airflow

from turbofan.bridge.values import classes, forms, frames, times
from turbofan.bridge.values.forms import (
    ENUM,
    ENVELOPE_KEYS,
    EXACT_VERSION,
    StoredForm,
    Unsendable,
    is_unicode,
    to_base64,
)

_PLAIN_INTS = (-(2**63), 2**64)
"""What msgpack, in which values travel between processes, can hold."""

_FORMS = {
    (form.name.partition(".")[0], form.name.rpartition(".")[2]): form
    for form in (*forms.FORMS, *times.FORMS, *frames.FORMS)
}
"""By package and class, since a library may move a class between its private modules."""


def encode(value: Any) -> Any:
    """Raises `TypeError`, which names the part at fault, if the value would not come back."""
    try:
        return _encode(value)
    except RecursionError:
        problem = "it contains itself, or is nested too deeply"
        raise TypeError(f"This {type(value).__name__} cannot be sent: {problem}.") from None
    except Unsendable as error:
        part = error.parts[0]
        place = f" at value{error.path}" if error.path else ""
        raise TypeError(
            f"The {classes.name_of(type(part))}{place}, {reprlib.repr(part)}, cannot be sent: "
            f"{error}."
        ) from error.__cause__


def _encode(value: Any) -> Any:
    kind: type = type(value)
    if kind is str:
        if value.isascii() or is_unicode(value):
            return value
    elif kind is int:
        if _PLAIN_INTS[0] <= value < _PLAIN_INTS[1]:
            return value
    elif value is None or kind is bool or (kind is float and value - value == 0):
        return value
    try:
        if kind is list:
            return [_encode(each) for each in value]
        if kind is dict and _has_plain_keys(value):
            return {key: _encode(each) for key, each in value.items()}
        return _encoder_for(kind)(value)
    except Unsendable as error:
        error.parts.append(value)
        raise


def _has_plain_keys(value: dict[Any, Any]) -> bool:
    """`forms.is_plain_key` for each, without a call for each."""
    for key in value:
        if type(key) is not str or key in ENVELOPE_KEYS or not (key.isascii() or is_unicode(key)):
            return False
    return True


def _envelope(name: str, version: int, data: Any) -> dict[str, Any]:
    return {"__classname__": name, "__version__": version, "__data__": data}


@functools.lru_cache(1024)
def _encoder_for(kind: type) -> Callable[[Any], Any]:
    if issubclass(kind, LazyXComSequence):
        return lambda results: _encode(list(results))
    if issubclass(kind, pydantic.BaseModel):
        return _encode_model
    is_builtin = issubclass(kind, list | dict | int | float | str) or classes.field_names(kind)
    if hasattr(kind, "serialize") and not is_builtin:
        return serialize_as_airflow
    if issubclass(kind, enum.Enum):
        return _encode_member
    for base in kind.__mro__:
        if form := _FORMS.get((base.__module__.partition(".")[0], base.__name__)):
            if base is kind or form.subclasses == "in the data":
                return functools.partial(_encode_form, form)
            if form.subclasses == "named":
                return functools.partial(_encode_subclass, form)
            break
    if dataclasses.is_dataclass(kind) or attrs.has(kind):
        return _encode_record
    return _encode_other


def _encode_form(form: StoredForm, value: Any) -> dict[str, Any]:
    data = _encode(form.take_apart(value))
    if form.is_packed:
        data = to_base64(zlib.compress(msgspec.json.encode(data), 1))
    return _envelope(form.name, form.version, data)


def _encode_subclass(form: StoredForm, value: Any) -> dict[str, Any]:
    kind: type = type(value)
    envelope = _encode_form(form, value)
    if (fields := classes.field_names(kind)) is not None:
        envelope |= {"__subclass__": classes.name_of(kind), "__fields__": fields}
    else:
        envelope["__subclass__"] = _findable_name(kind)
        try:
            form.build(kind, form.take_apart(value))
        except TypeError:
            _check_rebuilding(form, value)
    if attributes := classes.attributes_of(value):
        envelope["__attributes__"] = _encode(attributes)
    return envelope


@functools.lru_cache(1024)
def _findable_name(kind: type) -> str:
    name = classes.name_of(kind)
    if classes.find_loaded(name) is not kind:
        raise Unsendable(
            "no other task could find its class. Define that at the top of a module, or send a "
            "plain value"
        )
    return name


def _check_rebuilding(form: StoredForm, value: Any) -> None:
    """A class that is written in C may hold more than its base does, as `os.stat_result` does."""
    with suppress(TypeError, ValueError):
        rebuilt = form.build_subclass(type(value), form.take_apart(value))
        if rebuilt.__reduce_ex__(4)[1] == value.__reduce_ex__(4)[1]:
            return
    base = form.name.rpartition(".")[2]
    raise Unsendable(f"its class cannot be rebuilt. Convert it with {base}()")


def _encode_member(member: enum.Enum) -> dict[str, Any]:
    is_equal = bool(member == member.value)
    envelope = _envelope(ENUM, EXACT_VERSION, _encode(member.value))
    return envelope | {"__subclass__": _findable_name(type(member)), "__equal__": is_equal}


def _encode_record(record: Any) -> dict[str, Any]:
    kind, data = type(record), {}
    for name, argument in classes.record_fields(kind).items():
        if argument:
            data[name] = _encode(getattr(record, name))
        else:
            with suppress(Unsendable, AttributeError):  # a lock, say, which `__init__` makes anew
                data[name] = _encode(getattr(record, name))
    version = getattr(kind, "__version__", 0)
    return _envelope(classes.name_of(kind), version, data) | {"__exact__": True}


def _encode_model(model: pydantic.BaseModel) -> Any:
    """As its own JSON if that gives the model back, and otherwise field by field."""
    rebuilt = None
    with suppress(ValueError, TypeError):
        rebuilt = type(model).model_validate(model.model_dump(mode="json", warnings=False))
        if rebuilt == model and _has_same_types(rebuilt, model):
            return serialize_as_airflow(model)
    try:
        fields = _encode(dict(model))
    except Unsendable:
        # Only Pydantic can store some of its own types, such as URLs.
        if rebuilt == model:
            return serialize_as_airflow(model)
        raise
    private = {}
    for name, value in (model.__pydantic_private__ or {}).items():
        with suppress(Unsendable):  # a client, say, which the model makes anew
            private[name] = _encode(value)
    return _envelope(classes.name_of(type(model)), 1, fields) | {"__exact__": private or True}


def _has_same_types(one: Any, other: Any) -> bool:
    """Of two equal values. Equality overlooks subclasses, and the zones of times."""
    if type(one) is not type(other):
        return False
    if isinstance(one, pydantic.BaseModel):
        one, other = dict(one), dict(other)
    if isinstance(one, dict):
        return all(_has_same_types(value, other[key]) for key, value in one.items())
    if isinstance(one, list | tuple):
        return all(map(_has_same_types, one, other))
    return type(getattr(one, "tzinfo", None)) is type(getattr(other, "tzinfo", None))


def _encode_other(value: Any) -> Any:
    try:
        return serialize_as_airflow(value)
    except TypeError:
        raise Unsendable(
            "Turbofan has no way to store its class. Convert it to plain values, make it a "
            "dataclass, or give it serialize() and deserialize(data, version)"
        ) from None
