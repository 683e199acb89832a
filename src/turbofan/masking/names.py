"""Which names hold secrets, by Airflow's rule."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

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

_ORDINARY_WORD = re.compile(r"tokeni[sz](e|at|ing)")
"""A tokenizer is no token."""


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

    def including(self, *names: str) -> "Sensitive":
        return Sensitive((*self.keywords, *map(_normal, names))) if names else self

    def matches(self, name: object) -> bool:
        return isinstance(name, str) and _contains_any(name, self.keywords)

    def may_occur_in(self, text: str) -> bool:
        """A quick test, which spares most texts a closer look."""
        return any(map(text.lower().__contains__, self._longest_words))

    @cached_property
    def pattern(self) -> str:
        """A regular expression for a sensitive name, from its keyword to its end."""
        words = (re.escape(keyword).replace("_", r"[\W_]") for keyword in self.keywords)
        return rf"(?i:{'|'.join(words) or '(?!)'})[\w.-]{{0,100}}+"

    @cached_property
    def _longest_words(self) -> set[str]:
        return {max(keyword.split("_"), key=len) for keyword in self.keywords}


@lru_cache(4096)
def _contains_any(name: str, keywords: tuple[str, ...]) -> bool:
    normal = _normal(name)
    without_words = _ORDINARY_WORD.sub("", normal)
    return any(word in (without_words if word == "token" else normal) for word in keywords)


def _normal(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower())
