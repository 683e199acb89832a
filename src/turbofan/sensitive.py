"""Which names hold secrets, by Airflow's rule, and how their values are hidden from people."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from turbofan.errors import Invalid
from turbofan.nesting import MAX_DEPTH, check_depth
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

    def including(self, name: str) -> "Sensitive":
        return Sensitive((*self.keywords, _normal(name)))

    def matches(self, name: object) -> bool:
        if not isinstance(name, str):
            return False
        name = _normal(name)
        return any(keyword in name for keyword in self.keywords)

    def secrets(self, value: Any, name: str | None = None) -> Iterator[str]:
        """Every string in a JSON value that lies under a sensitive name."""
        pending = [(value, self.matches(name))]
        while pending:
            value, hidden = pending.pop()
            if isinstance(value, str) and hidden:
                yield value
            elif isinstance(value, dict):
                pending += [(part, hidden or self.matches(key)) for key, part in value.items()]
            elif isinstance(value, list | tuple):
                pending += [(part, hidden) for part in value]

    def hide(self, value: Any, name: str | None = None, depth: int = 0) -> Any:
        """A copy of a JSON value, with `MASK` for each string or number under a sensitive name.

        What is nested too deeply to look into is masked too.
        """
        hidden = self.matches(name)
        if not isinstance(value, dict | list | tuple):
            return MASK if hidden and value is not None and not isinstance(value, bool) else value
        if depth == MAX_DEPTH:
            return MASK
        if isinstance(value, dict):
            return {k: self.hide(v, name if hidden else k, depth + 1) for k, v in value.items()}
        return [self.hide(part, name, depth + 1) for part in value]

    def hide_text(self, text: str | None, name: str | None = None) -> str | None:
        """Hide a Variable's value or a Connection's extra, either of which may be JSON."""
        if not text:
            return text
        try:
            value = json.loads(text)
            check_depth(value)
        except json.JSONDecodeError:
            value = None
        except (ValueError, RecursionError):
            # JSON that is too deep or has too long a number may hold a secret anywhere.
            return MASK
        if not isinstance(value, dict | list):
            return MASK if self.matches(name) else text
        shown = self.hide(value, name)
        return text if shown == value else json.dumps(shown)

    def restore_text(
        self, edited: str | None, stored: str | None, name: str | None = None
    ) -> str | None:
        """Undo `hide_text` in an edit: a mask that was left in place keeps the stored secret."""
        shown = self.hide_text(stored, name)
        if edited == shown or (edited == MASK and self.matches(name)):
            return stored
        new, old = _structure(edited), _structure(stored)
        if new is not None and old is not None:
            restored = self._restore(new, old, name)
            edited = edited if restored == new else json.dumps(restored)
        if shown != stored and _masks_in(edited) > _masks_in(stored):
            raise Invalid(
                f"{MASK} keeps a secret only under the same key, in valid JSON, and in a list only "
                "if it is clear which entry it was. Write the secret in its place."
            )
        return edited

    def _restore(self, new: Any, old: Any, name: str | None) -> Any:
        hidden = self.matches(name)
        if isinstance(new, dict) and isinstance(old, dict):
            return {
                key: self._restore(part, old.get(key, part), name if hidden else key)
                for key, part in new.items()
            }
        if isinstance(new, list) and isinstance(old, list):
            shown = self.hide(old, name)
            moved = (part in shown and [part] != shown[at : at + 1] for at, part in enumerate(new))
            if len(new) < len(old) or any(moved):
                # By position, one entry would get the secret of another.
                return [old[shown.index(part)] if shown.count(part) == 1 else part for part in new]
            kept = [self._restore(*pair, name) for pair in zip(new, old, strict=False)]
            return kept + new[len(old) :]
        return old if hidden and new == MASK else new


def _masks_in(text: str | None) -> int:
    return (text or "").count(f'"{MASK}"')


def _normal(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower())


def _structure(text: str | None) -> dict[str, Any] | list[Any] | None:
    try:
        value = json.loads(text or "")
        check_depth(value)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None
