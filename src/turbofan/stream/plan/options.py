"""The options of `.stream()`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from turbofan.core.pace import RATE_FORM, parse_rate

NAMES = ("concurrency", "rate_limit", "max_failed_items", "shards", "eager")
MAX_SHARDS = 1024


@dataclass(frozen=True)
class StreamOptions:
    concurrency: int = 1
    interval_s: float = 0
    """The time between item starts that `rate_limit` asks for."""
    max_failed_items: int = 0
    shards: int = 1
    eager: bool = False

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
        if type(eager := given.get("eager", False)) is not bool:
            raise ValueError(f"Stream {task_id!r}: eager must be True or False, not {eager!r}.")
        return cls(count("concurrency", 1), interval_s, count("max_failed_items", 0), shards, eager)


def _interval_s(rate_limit: Any, task_id: str) -> float:
    if rate_limit is None:
        return 0
    if (rate := parse_rate(rate_limit)) is None:
        raise ValueError(f"Stream {task_id!r}: rate_limit must be {RATE_FORM}, not {rate_limit!r}.")
    return 1 / rate
