"""Users' values as JSON data that is the same in every parse."""

import math
import re
from collections.abc import Mapping, Set
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum
from typing import Any

from turbofan.bridge import sdk

_FILE_MODULE_PREFIX = re.compile(r"^unusual_prefix_[0-9a-f]{40}_")


def plain(value: Any) -> Any:
    """An object with no JSON form becomes its name, since its `repr` may hold an address."""
    match value:
        case Enum():
            return plain(value.value)
        case None | bool():
            return value
        case str():
            return str.__str__(value)
        case int():
            return int(value) if -(2**63) <= value < 2**64 else float(value)
        case float():
            return float(value) if math.isfinite(value) else str(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Mapping():
            return {str(plain(key)): plain(item) for key, item in value.items()}
        case Set():
            return sorted(map(plain, value), key=repr)
        case list() | tuple():
            return [plain(item) for item in value]
    return getattr(value, "__name__", type(value).__name__)


def instant(value: datetime | None) -> datetime | None:
    """As a standard `datetime` in UTC. msgspec encodes no subclass, such as pendulum's."""
    if value is None:
        return None
    utc = value.astimezone(UTC) if value.tzinfo else value
    return datetime.combine(date(utc.year, utc.month, utc.day), datetime.time(utc), UTC)


def seconds(value: timedelta | float | None) -> float | None:
    return value.total_seconds() if isinstance(value, timedelta) else value


def module_name(name: str) -> str:
    """Without the hash of its path that Airflow puts in the name of a DAG file's module."""
    return _FILE_MODULE_PREFIX.sub("", name)


def holds_secret(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(holds_secret, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and sdk.redact(value) != value


def shown_schema(schema: Any) -> dict[str, Any]:
    """A param's schema, less the rules that hold a secret. Each task still checks those."""
    return {rule: value for rule, value in plain(schema).items() if not holds_secret(value)}
