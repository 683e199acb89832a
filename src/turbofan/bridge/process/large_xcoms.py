"""A task's side of sending and fetching a large XCom in parts. See `protocol/values.py`."""

import os
from collections.abc import Callable
from typing import Any

import msgspec

from turbofan.bridge.process import masks
from turbofan.protocol import values
from turbofan.protocol.secrets import carry

Body = dict[str, Any]
Ask = Callable[[Body], Any]

_NAMES = ("dag_id", "run_id", "task_id", "map_index", "key")


class Replaced(Exception):
    """The XCom got another value, or was deleted, before all of its parts had been read."""


def upload(ask: Ask, request: Body) -> Body:
    """Send the value of a `SetXCom`, and return the request that makes it visible."""
    value = request["value"]
    text = bytes(values.encode("XCom", request["key"], value)).decode()
    # The worker does this for other requests, but a secret may lie across two parts.
    if secrets := masks.masker().known_in(value):
        ask(carry(secrets, dag_id=request["dag_id"], run_id=request["run_id"]))
    names = {name: request.get(name) for name in _NAMES} | {"upload": os.urandom(12).hex()}
    starts = range(0, len(text), values.PART_CHARS)
    for number, start in enumerate(starts):
        part = text[start : start + values.PART_CHARS]
        ask(names | {"type": "SetXComPart", "number": number, "text": part})
    return request | {"value": None, "upload": names["upload"], "parts": len(starts)}


def download(ask: Ask, extension: memoryview) -> Any:
    xcom, texts = values.LargeXCom.from_extension(extension), []
    for number in range(xcom.parts):
        text = ask({"type": "GetXComPart", "xcom": xcom, "number": number})["text"]
        if text is None:
            raise Replaced
        texts.append(text)
    return msgspec.json.decode("".join(texts))
