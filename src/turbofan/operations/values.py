"""A stored value for people to read. `bridge.values` has the forms; no class is loaded here.

The value may have been masked or cut short, so no part of an envelope is relied on to be there.
"""

from typing import Any

_DICTS = ("builtins.dict", "collections.OrderedDict")
_COLLECTIONS = ("builtins.tuple", "builtins.set", "builtins.frozenset")
_SHOWN_BARE = ("builtins.int", "builtins.float", "builtins.str", "builtins.list", "enum.Enum")
_PACKED = ("pandas.DataFrame", "pandas.Series", "numpy.ndarray")
_TIMES = ("datetime.datetime", "datetime.time")
_EXACT_VERSION = 100


def readable(value: Any, *, as_airflow: bool = False) -> Any:
    """JSON in which each encoded object is text. Airflow's API puts versions in that text."""

    def show(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(show, part))
        if not isinstance(part, dict):
            return part
        if not {"__classname__", "__version__"} <= part.keys():
            return {name: show(each) for name, each in part.items()}
        name, version = part["__classname__"], part["__version__"]
        if name in _PACKED:
            return f"<{name}>"
        data = show(part.get("__data__"))
        if name in _DICTS:
            return _as_dict(data)
        if name in _SHOWN_BARE:
            return data
        if name in _TIMES and isinstance(data, list):
            data = data[:1]  # the text, without the zone's own form
        if isinstance(data, dict):
            inside = ", ".join(f"{field}={each!r}" for field, each in data.items())
        else:
            inside = ",".join(map(str, data)) if isinstance(data, list) else str(data)
        if name in _COLLECTIONS:
            return f"({inside})"
        mark = f"@version={version}" if as_airflow and version != _EXACT_VERSION else ""
        return f"{part.get('__subclass__', name)}{mark}({inside})"

    return show(value)


def _as_dict(data: Any) -> Any:
    """An entry is a dict of one key, or a pair if its key is no plain text."""
    if not isinstance(data, list):
        return data
    texts = {key for entry in data if isinstance(entry, dict) for key in entry}
    shown: dict[str, Any] = {}
    for entry in data:
        match entry:
            case dict():
                shown |= entry
            case key, each:
                shown[f"{key} (not text)" if str(key) in texts else str(key)] = each
            case _:
                shown["…"] = entry
    return shown
