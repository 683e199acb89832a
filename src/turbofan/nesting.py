"""How deeply a JSON value from a user may be nested.

Masking, validating and printing all recurse, and Python's stack ends after some hundred levels.
"""

from typing import Any

MAX_DEPTH = 64


def is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        groups = (part.values() if isinstance(part, dict) else part for part in level)
        inner = (part for group in groups for part in group if isinstance(part, dict | list))
        # YAML's aliases put one object in many places.
        level = list({id(part): part for part in inner}.values())
        if not level:
            return False
    return True


def check_depth(value: Any) -> None:
    """Raise as a JSON parser does, so that one handler reports both kinds of fault."""
    if is_too_deep(value):
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
