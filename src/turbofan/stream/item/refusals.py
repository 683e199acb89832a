"""Recognises that a server has told an item to call less often: HTTP 429, or 503 with a time.

Clients are known by the attributes of their errors, so none of them is imported. An operator
that wraps a client's error leaves it as the cause or the context of its own.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

MAX_CAUSES = 50

_RESPONSES = ("response", "resp")
_STATUSES = ("status_code", "status", "response_status_code", "code")
_HEADERS = ("headers", "response_headers")
_AWS_CODES = (
    *("Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled", "SlowDown"),
    *("RequestLimitExceeded", "ProvisionedThroughputExceededException"),
)
"""AWS sends these with the status 400 or 503."""
_URLLIB3_GAVE_UP = ("too many 429 error responses",)


class RefusedCall(NamedTuple):
    pause_s: float | None


def refusal_in(errors: Iterable[BaseException]) -> RefusedCall | None:
    for error in _causes(errors):
        with suppress(Exception):  # a property of someone else's error may raise anything
            if refused := _of_one(error):
                return refused
    return None


def _causes(errors: Iterable[BaseException]) -> Iterator[BaseException]:
    found = list(errors)
    for error in found:  # which grows
        yield error
        inner = (error.__cause__, error.__context__, *error.args, vars(error).get("reason"))
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for each in (*inner, *members):
            is_new = len(found) < MAX_CAUSES and not any(each is seen for seen in found)
            if is_new and isinstance(each, BaseException):
                found.append(each)


def _of_one(error: BaseException) -> RefusedCall | None:
    if type(error).__name__ == "ResponseError" and error.args == _URLLIB3_GAVE_UP:
        return RefusedCall(None)
    for holder in (*(getattr(error, name, None) for name in _RESPONSES), error):
        if isinstance(holder, Mapping) and "ResponseMetadata" in holder:  # botocore
            metadata = holder["ResponseMetadata"]
            is_throttled = holder.get("Error", {}).get("Code") in _AWS_CODES
            status = 429 if is_throttled else metadata.get("HTTPStatusCode")
            headers = metadata.get("HTTPHeaders")
        else:
            statuses = (getattr(holder, name, None) for name in _STATUSES)
            status = next((each for each in statuses if isinstance(each, int)), None)
            given = (getattr(holder, name, None) for name in _HEADERS)
            headers = next((each for each in given if each is not None), holder)
        if status in (429, 503):
            pause_s = _retry_after(headers)
            if status == 429 or pause_s is not None:
                return RefusedCall(pause_s)
    return None


def _retry_after(headers: Any) -> float | None:
    pairs = headers.items() if hasattr(headers, "items") else ()
    value = next((value for name, value in pairs if str(name).lower() == "retry-after"), None)
    if isinstance(value, list | set | tuple):
        value = next(iter(value), None)
    with suppress(TypeError, ValueError):
        seconds = float(value)  # type: ignore[arg-type]
        return max(seconds, 0) if math.isfinite(seconds) else None
    with suppress(TypeError, ValueError, OverflowError):
        date = parsedate_to_datetime(str(value))
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0)
    return None
