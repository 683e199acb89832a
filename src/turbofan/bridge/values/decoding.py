"""A value from its JSON, whether `encoding` wrote that or Airflow did."""

import base64
import enum
import functools
import pkgutil
import zlib
from typing import Any

import msgspec
import pydantic
import structlog
from airflow.sdk.serde import deserialize as deserialize_as_airflow
from airflow.sdk.serde import iter_pydantic_models

from turbofan.bridge import sdk
from turbofan.bridge.values import classes, forms, frames, times
from turbofan.bridge.values.forms import ENUM, StoredForm

_FORMS = {(form.name, form.version): form for form in (*forms.FORMS, *times.FORMS, *frames.FORMS)}
_NESTED = (list, dict)

_base_class = functools.cache(pkgutil.resolve_name)

log = structlog.get_logger(logger_name="task")


def decode(data: Any) -> Any:
    kind = type(data)
    if kind is list:
        return [decode(each) if type(each) in _NESTED else each for each in data]
    if kind is not dict:
        return data
    if "__classname__" in data and "__version__" in data:
        return _open(data)
    if "__var" in data and "__type" in data:
        return deserialize_as_airflow(data)
    return {key: decode(each) if type(each) in _NESTED else each for key, each in data.items()}


def _open(envelope: dict[str, Any]) -> Any:
    name = envelope["__classname__"]
    if form := _FORMS.get((name, envelope["__version__"])):
        return _build(form, envelope)
    if name == ENUM:
        return _build_member(envelope)
    if "__exact__" in envelope:
        return _build_object(envelope)
    return deserialize_as_airflow(envelope)


def _build(form: StoredForm, envelope: dict[str, Any]) -> Any:
    data = envelope["__data__"]
    if form.is_packed:
        data = msgspec.json.decode(zlib.decompress(base64.b64decode(data)))
    base, name = _base_class(form.name), envelope.get("__subclass__")
    if name is None or form.subclasses != "named":
        return form.build(base, decode(data))
    if "__fields__" in envelope:
        kind = classes.named_tuple(name, tuple(envelope["__fields__"]))
    elif (kind := classes.find_subclass(name, base)) is None:
        _warn_of_missing(name)
        return form.build(base, decode(data))
    attributes = decode(envelope.get("__attributes__", {}))
    return classes.set_attributes(form.build_subclass(kind, decode(data)), attributes)


def _build_member(envelope: dict[str, Any]) -> Any:
    name, value = envelope["__subclass__"], decode(envelope["__data__"])
    if kind := classes.find_subclass(name, enum.Enum):
        return kind(value)
    if not envelope["__equal__"]:
        raise ImportError(f"A member of the enum {name} cannot be read. {_REMEDY}")
    _warn_of_missing(name)
    return value


_REMEDY = "Import its module here, or add it to [core] allowed_deserialization_classes."


@functools.cache
def _warn_of_missing(name: str) -> None:
    log.warning(f"Values of class {name} arrive as the plain values that equal them. {_REMEDY}")


def _build_model(kind: type[pydantic.BaseModel], envelope: dict[str, Any]) -> Any:
    # Pydantic would build the models that its fields name, so allowing one allows those.
    sdk.registered_classes.update(map(classes.name_of, iter_pydantic_models(kind)))
    model = kind.model_construct(**decode(envelope["__data__"]))
    if isinstance(private := envelope["__exact__"], dict):
        for name, value in private.items():
            setattr(model, name, decode(value))
    return model


def _build_object(envelope: dict[str, Any]) -> Any:
    name, version = envelope["__classname__"], envelope["__version__"]
    kind = classes.import_allowed(name)
    if issubclass(kind, pydantic.BaseModel):
        return _build_model(kind, envelope)
    values = decode(envelope["__data__"])
    if hasattr(kind, "deserialize"):
        return kind.deserialize(values, version)
    if version > (known := getattr(kind, "__version__", 0)):
        raise TypeError(
            f"A value of class {name} has version {version}, and the class has {known}."
        )
    return classes.build_record(kind, values)
