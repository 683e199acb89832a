"""The options of `.stream()`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

NAMES = ("concurrency", "rate_limit", "max_failed_items", "shards")
MAX_SHARDS = 1024

_RATE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*/\s*([a-z]+)\s*", re.IGNORECASE)
_UNITS_S = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hour"), 3600),
}


@dataclass(frozen=True)
class StreamOptions:
    concurrency: int = 1
    interval_s: float = 0
    """The time between item starts that `rate_limit` asks for."""
    max_failed_items: int = 0
    shards: int = 1

    @classmethod
    def parse(cls, given: Mapping[str, Any], task_id: str) -> "StreamOptions":
        if unknown := [name for name in given if name not in NAMES]:
            raise TypeError(
                f"Stream {task_id!r} has no option {unknown[0]!r}. "
                f"The options are {', '.join(NAMES)}."
            )

        def count(name: str, least: int) -> int:
            value = given.get(name, least)
            if type(value) is not int or value < least:
                raise ValueError(
                    f"Stream {task_id!r}: {name} must be a whole number of at least {least}, "
                    f"not {value!r}."
                )
            return value

        shards = count("shards", 1)
        if shards > MAX_SHARDS:
            raise ValueError(f"Stream {task_id!r}: shards can be at most {MAX_SHARDS}.")
        interval_s = _interval_s(given.get("rate_limit"), task_id)
        return cls(count("concurrency", 1), interval_s, count("max_failed_items", 0), shards)


def _interval_s(rate_limit: Any, task_id: str) -> float:
    if rate_limit is None:
        return 0
    match = _RATE.fullmatch(rate_limit) if isinstance(rate_limit, str) else None
    if not match or not float(match[1]) or match[2].lower() not in _UNITS_S:
        raise ValueError(
            f"Stream {task_id!r}: rate_limit must be a number above 0 and a unit, like '50/s', "
            f"'600/min' or '1000/h', not {rate_limit!r}."
        )
    return _UNITS_S[match[2].lower()] / float(match[1])
