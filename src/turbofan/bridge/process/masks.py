"""The secrets that this process knows.

The worker masks the log. But rendered fields, causes and failed items are cut short here, and a
part of a secret cannot be recognised, so this process needs a masker too. Each tells the other what
it learns. A fork inherits both.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from turbofan.bridge import sdk
from turbofan.masking import finding
from turbofan.masking.masker import Masker
from turbofan.protocol import control
from turbofan.settings import Settings

_DATA_FIELDS = ("value", "root", "values", "conf", "dag_run", "asset_events")

_seen_patterns: set[str] = set()


@cache
def masker() -> Masker:
    return Masker.load(Settings.load())


def registered() -> Iterator[str]:
    """What the SDK's masker has learnt since the last call, with its adapter's variants."""
    for pattern in sdk.secrets_masker().patterns - _seen_patterns:
        _seen_patterns.add(pattern)
        yield re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL)


def in_data(body: dict[str, Any], name: str | None) -> list[str]:
    """What gives itself away as a secret in a request or a reply. `name` is its value's key."""
    if len(masker()) >= finding.MOST_IN_DATA:
        return []
    if result := body.get(control.RESULT_FIELD):
        body, name = result, result["key"]
    value = next((body[field] for field in _DATA_FIELDS if field in body), None)
    return [] if value is None else in_xcom(value, name, body.get("task_id"))


def in_xcom(value: Any, key: str | None, task_id: str | None) -> list[str]:
    """A task such as `get_token` names the single word that it returns."""
    is_word = key == "return_value" and isinstance(value, str) and " " not in value
    return finding.in_data(masker().sensitive, value, task_id if is_word else key)
