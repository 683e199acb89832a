"""The files in which pools, Variables and Connections travel: JSON, YAML and .env."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from turbofan.errors import Invalid, NotFound

MAX_FILE_BYTES = 64 * 1024 * 1024
STANDARD_STREAM = Path("-")

_PLAIN_VALUE = re.compile(r"true|false|0|-?[1-9]\d*|-?(0|[1-9]\d*)\.(0|\d*[1-9])", re.IGNORECASE)


def read_entries(path: Path) -> dict[str, Any]:
    """A file's entries by name. Errors give a line but never quote it, as it may be secret."""
    text = _read_text(path)
    if not text.strip():
        raise Invalid(f"{path} is empty.")
    try:
        entries = _PARSERS[format_of(path)](text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"Cannot import {path}: {error}. Nothing was changed.") from None
    if not isinstance(entries, dict):
        raise Invalid(f'{path} must map each name to its value, like {{"name": ...}}.')
    return entries


def format_of(path: Path) -> str:
    """By the name's ending, and JSON unless that says otherwise."""
    ending = path.name.lower().rpartition(".")[2]
    return {"yaml": "yaml", "yml": "yaml", "env": "env"}.get(ending, "json")


def write_entries(path: Path, entries: dict[str, Any], format: str) -> None:
    """A new file is private to its owner."""
    if format == "yaml":
        import yaml

        text = yaml.safe_dump(entries)
    elif format == "env":
        text = "".join(_env_line(name, value) for name, value in entries.items())
    else:
        text = json.dumps(entries, indent=4) + "\n"
    if path == STANDARD_STREAM:
        sys.stdout.write(text)
        return
    try:
        with open(path, "w", encoding="utf-8", opener=_open_privately) as file:
            file.write(text)
    except OSError as error:
        raise Invalid(f"Cannot write {path}: {error.strerror}.") from None


def _open_privately(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def _env_line(name: str, value: Any) -> str:
    line = f"{name}={value}\n"
    try:
        if _parse_env(line) == {name: value}:
            return line
    except ValueError:
        pass
    raise Invalid(f"{name!r} cannot be written as one line of a .env file. Export to .json.")


def _read_text(path: Path) -> str:
    try:
        with sys.stdin.buffer if path == STANDARD_STREAM else path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise NotFound(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise Invalid(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB. Split it.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(f"Line {line} of {path} is not Unicode. Save the file as UTF-8.") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{name!r} is given more than once")
    return entries


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"it is not valid JSON at {place}: {error.msg}") from None


def _parse_env(text: str) -> dict[str, str]:
    """As Airflow reads it: all that follows the first = is the value, quotes included."""
    pairs = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            name, equals, value = line.partition("=")
            if not (equals and name.strip()):
                raise ValueError(f"line {number} is not NAME=VALUE")
            pairs.append((name.strip(), value))
    return _unique(pairs)


def _parse_yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
            # YAML 1.1 would read 0123 as 83, 1.10 as 1.1, 12:30 as 750 and NO as false.
            tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
            guessed = tag.rpartition(":")[2] in ("int", "float", "bool", "timestamp", "value")
            return self.DEFAULT_SCALAR_TAG if guessed and not _PLAIN_VALUE.fullmatch(value) else tag

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            _unique([(str(key.value), None) for key, _ in node.value])
            return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    try:
        entries = yaml.load(text, Loader)
        json.dumps(entries)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"it is not valid YAML at line {line}: {error.problem}") from None
    except (yaml.YAMLError, TypeError) as error:
        raise ValueError(f"it is not YAML that holds plain data: {error}") from None
    return entries


_PARSERS: dict[str, Callable[[str], Any]] = {
    "json": _parse_json,
    "yaml": _parse_yaml,
    "env": _parse_env,
}
