"""Keeps the secrets that a process has been given out of its log."""

import copy
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from turbofan.sensitive import MASK, Sensitive
from turbofan.settings import Settings

SHORTEST_MASKED_LINE = 8


class Masker:
    def __init__(self, settings: Settings) -> None:
        self._sensitive = Sensitive.load(settings.airflow)
        self._is_sensitive = lru_cache(1024)(self._sensitive.matches)
        self._shortest = settings.airflow.integer("logging", "min_length_masked_secret", 5)
        self._secrets: frozenset[str] = frozenset()
        self._pattern: re.Pattern[str] | None = None
        self.longest = 0
        # `env` in a shell shows these, whether or not the task has looked them up.
        for name, value in settings.environ.items():
            if name.startswith("AIRFLOW_VAR_"):
                self.add_variable(name.removeprefix("AIRFLOW_VAR_"), value)
            elif name.startswith("AIRFLOW_CONN_"):
                self._add_serialized_connection(value)

    def copy(self) -> "Masker":
        return copy.copy(self)

    def add(self, value: Any, name: str | None = None) -> None:
        """As the SDK's `mask_secret`: a value with a name is secret only if the name says so."""
        if name is None and isinstance(value, str | list):
            parts = [value] if isinstance(value, str) else value
            self._learn(part for part in parts if isinstance(part, str))
        self._learn(self._sensitive.secrets(value, name))

    def add_variable(self, key: str, value: str | None) -> None:
        self.add(value, key)
        if value and value.lstrip().startswith(("{", "[", '"')):
            with suppress(ValueError, RecursionError):
                self.add(json.loads(value), key)

    def add_connection(self, password: str | None, extra: Any) -> None:
        self.add(password)
        self.add(extra)
        if isinstance(extra, str):
            self.add_variable("extra", extra)

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def value(self, value: Any) -> Any:
        """Mask a JSON value: known secrets anywhere, and whatever has a sensitive name."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {
                self.text(key): (
                    self._sensitive.hide(part, key) if self._is_sensitive(key) else self.value(part)
                )
                for key, part in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.value(part) for part in value]
        return value

    def fields(self, fields: dict[str, Any], source: str) -> Any:
        """As `value`, for what was decoded from this JSON. Most records need no masking."""
        is_plain = "\\" not in source and source.count("{") == 1
        if is_plain and not any(map(self._is_sensitive, fields)) and self.text(source) == source:
            return fields
        return self.value(fields)

    def _add_serialized_connection(self, text: str) -> None:
        with suppress(ValueError):
            if text.lstrip().startswith("{"):
                fields = json.loads(text)
                self.add_connection(fields.get("password"), fields.get("extra"))
                return
            # Airflow allows a second scheme, as in `http://https://user:password@host`.
            uri = urlsplit("//" + text.split("?")[0].rpartition("://")[2])
            self._learn([uri.password or "", unquote(uri.password or "")])
            query = dict(parse_qsl(text.partition("?")[2]))
            self.add(query)
            self.add_variable("extra", query.get("__extra__"))

    def _learn(self, secrets: Iterable[str]) -> None:
        forms = {
            form
            for secret in secrets
            if len(secret) >= max(self._shortest, 1) and secret.lower() != "airflow"
            for form in _forms(secret)
        }
        if not forms <= self._secrets:
            self._secrets |= forms
            longest_first = sorted(self._secrets, key=lambda secret: (-len(secret), secret))
            self._pattern = re.compile("|".join(map(re.escape, longest_first)))
            self.longest = len(longest_first[0])


def _forms(secret: str) -> Iterator[str]:
    """The ways in which a secret gets printed: as it is, in a URI, in JSON, in a repr."""
    yield secret
    yield quote(secret, safe="", errors="replace")
    yield json.dumps(secret)[1:-1]
    yield repr(secret)[1:-1]
    # Output is masked line by line, and a private key has many.
    for line in secret.splitlines():
        if len(line.strip()) >= SHORTEST_MASKED_LINE:
            yield line.strip()
