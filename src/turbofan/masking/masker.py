"""Finds secrets in texts and values, and puts the mask in their place."""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any

from turbofan.masking import finding, places
from turbofan.masking.names import MASK, Sensitive
from turbofan.masking.spellings import spellings
from turbofan.nesting import MAX_DEPTH
from turbofan.settings import Settings

FEW_SPELLINGS = 200
"""Up to this many, searching a text for each is faster than looking up each of its positions."""
ENDING_CHARS = 5
NEVER_MASKED = ("airflow", "true", "false", MASK)
"""Airflow's default password, and the values of a switch with a name such as `use_proxy`."""

_COUNT_OF_TOKENS = re.compile("tokens|token.?count", re.IGNORECASE)


class Masker:
    """One thread may learn while others mask."""

    def __init__(self, sensitive: Sensitive, shortest: int = 5) -> None:
        self.sensitive = sensitive
        self.longest = 0
        """The length of the longest spelling."""
        self._shortest = max(shortest, 1)
        self._secrets: set[str] = set()
        self._spelled: dict[str, str] = {}
        """Each spelling, with its secret."""
        self._by_ending: dict[str, tuple[str, ...]] = {}
        """The spellings by their last characters. Shorter ones are under the empty string."""

    @classmethod
    def of(cls, secrets: Iterable[str]) -> "Masker":
        """For secrets that another masker has accepted."""
        masker = cls(Sensitive(()), shortest=1)
        masker.learn(secrets)
        return masker

    @classmethod
    def load(cls, settings: Settings) -> "Masker":
        """It knows the environment's secrets, which `env` shows without any look-up."""
        shortest = settings.airflow.integer("logging", "min_length_masked_secret", 5)
        masker = cls(Sensitive.load(settings.airflow), shortest)
        for name, text in settings.environ.items():
            masker.learn(finding.in_environment(masker.sensitive, name, text))
        return masker

    def __iter__(self) -> Iterator[str]:
        return iter(self._secrets)

    def __len__(self) -> int:
        return len(self._secrets)

    def copy(self) -> "Masker":
        other = copy.copy(self)
        other._secrets, other._spelled = set(self._secrets), dict(self._spelled)
        other._by_ending = dict(self._by_ending)
        return other

    def unknown(self, secrets: Iterable[str]) -> list[str]:
        """Those that it would learn."""
        return [
            secret
            for secret in set(secrets) - self._secrets
            if len(secret) >= self._shortest and secret.lower() not in NEVER_MASKED
        ]

    def learn(self, secrets: Iterable[str]) -> list[str]:
        """Returns those that were new."""
        new = self.unknown(secrets)
        for secret in new:
            for form in spellings(secret):
                self._spelled[form] = secret
                ending = form[-ENDING_CHARS:] if len(form) >= ENDING_CHARS else ""
                self._by_ending[ending] = (*self._by_ending.get(ending, ()), form)
                self.longest = max(self.longest, len(form))
        self._secrets.update(new)
        return new

    def known_in(self, value: Any) -> list[str]:
        """The secrets that it has learnt and that occur in the value."""
        if not self._secrets:
            return []
        return sorted({self._spelled[form] for form in self._spellings_in(finding.as_text(value))})

    def text(self, text: str) -> str:
        spans = [(place.start, place.end) for place in places.in_output(self.sensitive, text)]
        for form in self._spellings_in(text):
            end = 0
            while (start := text.find(form, end)) >= 0:
                spans.append((start, end := start + len(form)))
        if not spans:
            return text
        pieces: list[str] = []
        done = 0
        for start, end in sorted(spans):
            # Secrets that overlap share one mask, so that no part of either is left.
            if start >= done:
                pieces += text[done:start], MASK
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def value(self, value: Any, name: str | None = None) -> Any:
        """The value without known secrets, or any string or number under a sensitive name."""
        is_hidden = self._is_hidden_by(name, value)
        if is_hidden or isinstance(value, str) or self._may_mask(finding.as_text(value)):
            return self._value(value, is_hidden, MAX_DEPTH)
        return value

    def may_mask_json(self, source: str) -> bool:
        """A quick test of a log record, most of which need no masking."""
        return "\\" in source or self._may_mask(source)

    def _is_hidden_by(self, name: object, value: Any) -> bool:
        """A whole number under a name such as `max_tokens` is a count, and no secret."""
        return self.sensitive.matches(name) and not (
            isinstance(value, int) and _COUNT_OF_TOKENS.search(str(name))
        )

    def _may_mask(self, text: str) -> bool:
        return (
            places.may_have_url(text)
            or self.sensitive.may_occur_in(text)
            or any(self._spellings_in(text))
        )

    def _value(self, value: Any, is_hidden: bool, levels_left: int) -> Any:
        if isinstance(value, str):
            return MASK if is_hidden else self.text(value)
        if not isinstance(value, dict | list | tuple):
            return MASK if is_hidden and value is not None and type(value) is not bool else value
        if not levels_left:
            return MASK
        if not isinstance(value, dict):
            parts = [self._value(part, is_hidden, levels_left - 1) for part in value]
            return tuple(parts) if isinstance(value, tuple) else parts
        return {
            self._value(key, False, 0) if isinstance(key, str) else key: self._value(
                part, is_hidden or self._is_hidden_by(key, part), levels_left - 1
            )
            for key, part in value.items()
        }

    def _spellings_in(self, text: str) -> Iterator[str]:
        if len(self._spelled) <= FEW_SPELLINGS:
            return filter(text.__contains__, list(self._spelled))
        pieces = (text[at : at + ENDING_CHARS] for at in range(len(text)))
        endings = {"", *filter(self._by_ending.__contains__, pieces)}
        return (form for end in endings for form in self._by_ending.get(end, ()) if form in text)
