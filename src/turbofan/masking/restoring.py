"""Putting the secrets back into a masked text that a program has edited, as Airflow's API does.

A mask keeps a secret only where it is certain which one it stands for. Any other is refused,
because storing it would lose the secret and report success.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from turbofan.errors import Invalid
from turbofan.masking import places
from turbofan.masking.names import MASK
from turbofan.masking.places import Place

_QUOTED_MASK = re.compile(rf'(?<!\\)"{re.escape(MASK)}"(?!\s*:)')
_NUMBERED = "\0mask "
"""Starts a string that stands for one place while the two texts are compared."""


def restore(edited: str, stored: str, hidden: list[Place]) -> str:
    """`hidden` are the places of the secrets in `stored`."""
    shown = places.masked(stored, hidden)
    if edited == shown or (hidden and edited == MASK):
        return stored
    if not hidden:
        return edited
    masks = [Place(*mask.span(), "json", "") for mask in _QUOTED_MASK.finditer(edited)]
    new, old = _numbered(edited, masks), _numbered(stored, hidden)
    pairs = sorted(_pairs(new, old)) if new is not None and old is not None else []
    kept = [(masks[at], stored[hidden[was].start : hidden[was].end]) for at, was in pairs]
    if edited.count(MASK) - len(kept) > shown.count(MASK) - len(hidden):
        raise Invalid(
            f"{MASK} keeps a secret only as a whole value under the same key, in valid JSON, and "
            "in a list only if it is clear which entry it was. Write the secret in its place."
        )
    return places.splice(edited, kept)


def _numbered(text: str, found: list[Place]) -> Any:
    changes = [(place, json.dumps(f"{_NUMBERED}{at}")) for at, place in enumerate(found)]
    return places.parse(places.splice(text, changes))


def _pairs(new: Any, old: Any) -> Iterator[tuple[int, int]]:
    """The number of each mask in the edit, with that of the secret which it keeps."""
    if isinstance(new, dict) and isinstance(old, dict):
        for key in new.keys() & old.keys():
            yield from _pairs(new[key], old[key])
    elif isinstance(new, list) and isinstance(old, list):
        for at, was in _same_entries(list(map(_look, new)), list(map(_look, old))):
            yield from _pairs(new[at], old[was])
    elif all(isinstance(each, str) and each.startswith(_NUMBERED) for each in (new, old)):
        yield int(new.removeprefix(_NUMBERED)), int(old.removeprefix(_NUMBERED))


def _same_entries(new: list[str], old: list[str]) -> list[tuple[int, int]]:
    """By position if at most one entry has changed in place, and otherwise by their looks."""
    changed = [new[at] for at in range(min(len(new), len(old))) if new[at] != old[at]]
    is_moved = any(entry in old for entry in changed + new[len(old) :])
    if len(new) >= len(old) and not (changed and (len(changed) > 1 or is_moved)):
        return [(at, at) for at in range(len(old))]
    return [(at, old.index(entry)) for at, entry in enumerate(new) if old.count(entry) == 1]


def _look(entry: Any) -> str:
    """What the editor saw of a list's entry."""
    return re.sub(r'"\\u0000mask \d+"', MASK, json.dumps(entry, sort_keys=True))
