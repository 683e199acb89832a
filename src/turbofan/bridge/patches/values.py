"""Whatever Airflow serialises goes through `bridge.values`, and so comes back as it was.

That covers XComs, a deferral's arguments, and the XCom backends that use Airflow's serialiser or
its JSON classes. Those classes let `json` handle every dict, tuple and float before they are asked.
"""

import functools
import json
import math
from typing import Any

from turbofan.bridge import sdk
from turbofan.bridge.values.decoding import decode
from turbofan.bridge.values.encoding import encode


def exactly(serialize: Any) -> Any:
    return functools.wraps(serialize)(lambda o, depth=0: encode(o))


def reading_exact_forms(deserialize: Any) -> Any:
    @functools.wraps(deserialize)
    def deserialize_exactly(o: Any, full: bool = True, type_hint: Any = None) -> Any:
        is_usual = full and not type_hint and type(o) in (dict, list)
        return decode(o) if is_usual else deserialize(o, full, type_hint)

    return deserialize_exactly


def refusing_lost_files(backend: Any) -> Any:
    """The object storage backend gives a file's path as the value when it cannot read the file."""
    read = backend.deserialize_value

    @functools.wraps(read)
    def read_or_fail(result: Any) -> Any:
        value = read(result)
        if type(value) is str and value == result.value and sdk.is_stored_path(backend, value):
            raise FileNotFoundError(
                f"The XCom in {value} is missing or damaged. Clear the task that made it."
            )
        return value

    backend.deserialize_value = staticmethod(read_or_fail)
    return backend


def showing_any_value(show: Any) -> Any:
    """A task's arguments are also stored to be shown, which must not fail for what JSON lacks."""

    @functools.wraps(show)
    def show_as_json(template_field: Any, name: str) -> Any:
        try:
            return _as_json(show(template_field, name))
        except ValueError as error:  # Python does not print an int of over 4,300 digits
            return f"<cannot be shown: {error}>"

    return show_as_json


def _as_json(value: Any) -> Any:
    match value:
        case str() if not value.isascii():
            return value.encode(errors="backslashreplace").decode()
        case dict():
            return {_as_json(key): _as_json(each) for key, each in value.items()}
        case list():
            return [_as_json(each) for each in value]
        case int() if not -(2**63) <= value < 2**64:
            return str(value)
        case float() if not math.isfinite(value):
            return str(value)
    return value


def encoding_first(encoder: Any) -> Any:
    """A subclass with a `default` of its own knows values that we would refuse, and is spared."""
    default, encode_as_airflow = encoder.default, encoder.encode

    def iterencode(self: Any, o: Any, *args: Any, **kwargs: Any) -> Any:
        data = encode(o) if type(self).default is default else o
        return json.JSONEncoder.iterencode(self, data, *args, **kwargs)

    def encode_whole(self: Any, o: Any) -> Any:
        if type(self).default is not default:
            return encode_as_airflow(self, o)
        return "".join(iterencode(self, o, True))

    encoder.iterencode, encoder.encode = iterencode, encode_whole
    return encoder


def decoding_last(decoder: Any) -> Any:
    """Airflow decodes each dict as it is parsed, and so the inner ones several times."""
    object_hook = decoder.object_hook

    def decode_whole(self: Any, text: str) -> Any:
        if getattr(self.object_hook, "__func__", None) is object_hook:
            return decode(json.loads(text))
        return json.JSONDecoder.decode(self, text)

    decoder.decode = decode_whole
    return decoder
