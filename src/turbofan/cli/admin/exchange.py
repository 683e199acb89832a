"""The files in which pools, Variables and Connections travel: JSON, YAML and .env."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from turbofan.cli.admin import env_files
from turbofan.errors import Invalid, NotFound
from turbofan.nesting import check_depth

MAX_FILE_BYTES = 64 * 1024 * 1024
STANDARD_STREAM = Path("-")

EnvReading = Annotated[
    bool | None,
    typer.Option(
        "--literal/--dotenv",
        help="Read NAME=VALUE lines with quotes and # comments as part of a value, or as syntax.",
    ),
]

_PLAIN_VALUE = re.compile(r"true|false|0|-?[1-9]\d*|-?(0|[1-9]\d*)\.(0|\d*[1-9])", re.IGNORECASE)


def read_entries(
    path: Path, literal: bool | None = None, trim: Callable[[str], str] = str
) -> dict[str, Any]:
    """A file's entries by name. Errors give a line but never quote it, as it may be secret.

    `literal` and `trim` are for `env_files.parse`. A choice of reading makes any file a .env file.
    """
    text = _read_text(path)
    if not text.strip():
        raise Invalid(f"{path} is empty.")
    try:
        if literal is not None or format_of(path) == "env":
            return _unique(env_files.parse(text, literal, trim))
        entries = _parse_yaml(text) if format_of(path) == "yaml" else _parse_json(text)
        check_depth(entries)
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
        text = env_files.render(entries)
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


def _parse_yaml(text: str) -> Any:
    import yaml

    def members(node: Any) -> dict[str, Any]:
        is_mapping = isinstance(node, yaml.MappingNode)
        return {str(key.value): each for key, each in node.value} if is_mapping else {}

    class Loader(yaml.SafeLoader):
        def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
            # YAML 1.1 would read 0123 as 83, 1.10 as 1.1, 12:30 as 750 and NO as false.
            tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
            guessed = tag.rpartition(":")[2] in ("int", "float", "bool", "timestamp", "value")
            return self.DEFAULT_SCALAR_TAG if guessed and not _PLAIN_VALUE.fullmatch(value) else tag

        def construct_document(self, node: Any) -> Any:
            # An entry that is left blank is empty text, as in a .env file. YAML would read null.
            for entry in members(node).values():
                fields = members(entry)
                is_described = fields.keys() <= {"value", "description"}
                if (value := fields.get("value", entry) if is_described else entry).value == "":
                    value.tag = self.DEFAULT_SCALAR_TAG
            return super().construct_document(node)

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
