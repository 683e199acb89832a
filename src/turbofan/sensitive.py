"""Which names hold secrets, by Airflow's rule, and how their values are hidden from people."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from turbofan.settings import AirflowConfig

MASK = "***"

KEYWORDS = (
    "access_key",
    "api_key",
    "apikey",
    "auth_header",
    "authorization",
    "bearer",
    "connection_string",
    "dsn",
    "keyfile_dict",
    "passphrase",
    "passwd",
    "password",
    "private_key",
    "proxies",
    "proxy",
    "secret",
    "service_account",
    "service_key",
    "token",
    "webhook_url",
)


@dataclass(frozen=True)
class Sensitive:
    """A name is sensitive when it contains one of the keywords, in any case or punctuation."""

    keywords: tuple[str, ...] = KEYWORDS

    @classmethod
    def load(cls, config: AirflowConfig) -> "Sensitive":
        if not config.flag("core", "hide_sensitive_var_conn_fields", True):
            return cls(())
        extra = config.get("core", "sensitive_var_conn_names").split(",")
        return cls(KEYWORDS + tuple(_normal(word) for word in extra if word.strip()))

    def matches(self, name: object) -> bool:
        if not isinstance(name, str):
            return False
        name = _normal(name)
        return any(keyword in name for keyword in self.keywords)

    def secrets(self, value: Any, name: str | None = None) -> Iterator[str]:
        """Every string in a JSON value that lies under a sensitive name."""
        if isinstance(value, str):
            if self.matches(name):
                yield value
        elif isinstance(value, dict):
            for key, part in value.items():
                yield from self.secrets(part, name if self.matches(name) else key)
        elif isinstance(value, list | tuple):
            for part in value:
                yield from self.secrets(part, name)

    def hide(self, value: Any, name: str | None = None) -> Any:
        """A copy of a JSON value, with `MASK` for each string or number under a sensitive name."""
        hidden = self.matches(name)
        if isinstance(value, dict):
            return {key: self.hide(part, name if hidden else key) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide(part, name) for part in value]
        return MASK if hidden and value is not None and not isinstance(value, bool) else value

    def hide_text(self, text: str | None, name: str | None = None) -> str | None:
        """Hide a Variable's value or a Connection's extra, either of which may be JSON."""
        if not text:
            return text
        value = _structure(text)
        if value is None:
            return MASK if self.matches(name) else text
        shown = self.hide(value, name)
        return text if shown == value else json.dumps(shown)

    def restore_text(
        self, edited: str | None, stored: str | None, name: str | None = None
    ) -> str | None:
        """Undo `hide_text` in an edit: a mask that was left in place keeps the stored secret."""
        if edited == self.hide_text(stored, name):
            return stored
        new, old = _structure(edited), _structure(stored)
        if new is None or old is None:
            return edited
        restored = self._restore(new, old, self.matches(name))
        return edited if restored == new else json.dumps(restored)

    def _restore(self, new: Any, old: Any, hidden: bool) -> Any:
        if isinstance(new, dict) and isinstance(old, dict):
            return {
                key: self._restore(part, old.get(key, part), hidden or self.matches(key))
                for key, part in new.items()
            }
        if isinstance(new, list) and isinstance(old, list):
            kept = [self._restore(*pair, hidden) for pair in zip(new, old, strict=False)]
            return kept + new[len(old) :]
        return old if hidden and new == MASK else new


def _normal(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower())


def _structure(text: str | None) -> dict[str, Any] | list[Any] | None:
    try:
        value = json.loads(text or "")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None
