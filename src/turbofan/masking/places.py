"""Where the secrets are in a text, as far as the text itself shows it.

A place is a range of characters. So a Variable or an extra can be shown and edited around its
secrets without being decoded and encoded again, which would change other bytes.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from turbofan.masking.names import MASK, Sensitive
from turbofan.nesting import check_depth

# The password may hold `@` and `/`, but digits before a path are a port.
_URL_PASSWORD = re.compile(
    r"""://[^\s/:"\[]{0,200}+:(?!\d+[/?#,'])([^\s"@]{1,2000}+(?:@[^\s"'@/?#,]{0,200}+){0,9})@"""
)
_HOST_PASSWORD = re.compile(r"(?:.*?://[^:/]*+:(?!\d+/)|(?!.*://)[^:]*+:)(.+)@")
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\]]|[^\s,{}\[\]]+')
_QUOTED = r"""(?:"((?:[^"\\\n]++|\\.)++)"|'((?:[^'\\\n]++|\\.)++)')"""


class Place(NamedTuple):
    start: int
    end: int
    kind: Literal["text", "json", "url"]
    """How the secret is written: as it is, as a JSON value with its quotes, or URL-encoded."""
    name: str
    """What the text calls it."""


def may_have_any(sensitive: Sensitive, text: str) -> bool:
    """A quick test. In JSON, an escape can spell a name or a slash."""
    return sensitive.may_occur_in(text) or may_have_url(text) or "\\" in text


def may_have_url(text: str) -> bool:
    """One with a password."""
    return "://" in text and "@" in text


def in_setting(sensitive: Sensitive, text: str, name: str = "") -> list[Place]:
    """In a Variable's value or a Connection's extra, in order. Doubt counts as a secret."""
    is_hidden = sensitive.matches(name)
    if not (is_hidden or may_have_any(sensitive, text)):
        return []
    try:
        check_depth(value := json.loads(text))
        if isinstance(value, dict | list):
            return list(_in_json(sensitive, text, name))
    except json.JSONDecodeError:
        pass
    except (ValueError, RecursionError):
        # JSON that is too deep, or has too long a number, is not searched.
        is_hidden = True
    if is_hidden:
        return [Place(0, len(text), "text", name)] if text else []
    # Outside valid JSON nothing says for sure where a value ends, so the rest is hidden.
    found = re.search(_assignment(sensitive, text), text)
    end = found.end() if found else len(text)
    places = list(in_urls(text[:end]))
    if found and end < len(text):
        places.append(Place(end, len(text), "text", found[1]))
    return places


def in_host(sensitive: Sensitive, host: str) -> list[Place]:
    """A Connection's host is often a whole URL, and its scheme may be left out."""
    places = in_setting(sensitive, host)
    if (found := _HOST_PASSWORD.match(host)) and all(p.kind == "url" for p in places):
        return [Place(*found.span(1), "url", "password")]
    return places


def in_urls(text: str) -> Iterator[Place]:
    if may_have_url(text):
        yield from (Place(*url.span(1), "url", "password") for url in _URL_PASSWORD.finditer(text))


def in_output(sensitive: Sensitive, text: str) -> Iterator[Place]:
    """In what a task prints or returns: a URL's password, or a string in a dictionary or JSON."""
    yield from in_urls(text)
    if sensitive.may_occur_in(text):
        for pair in re.finditer(rf"""({sensitive.pattern})["']\s*:\s*{_QUOTED}""", text):
            yield Place(*pair.span(pair.lastindex or 0), "text", pair[1])


def assigned_values(sensitive: Sensitive, text: str) -> Iterator[str]:
    """The likely values of the sensitive names in broken JSON, YAML or `name=value` pairs."""
    if sensitive.may_occur_in(text):
        pattern = rf"{_assignment(sensitive, text)}(?:{_QUOTED}|[\"']?([^\n,;&}}]+))"
        yield from (pair[pair.lastindex or 0].strip() for pair in re.finditer(pattern, text))


def contents(text: str, places: Iterable[Place]) -> list[str]:
    """What is written in each place, without the quotes of a JSON string."""
    return [text[p.start : p.end].strip('"' if p.kind == "json" else "") for p in places]


def masked(text: str, places: Iterable[Place]) -> str:
    return splice(text, [(p, f'"{MASK}"' if p.kind == "json" else MASK) for p in places])


def splice(text: str, changes: Iterable[tuple[Place, str]]) -> str:
    """The text with something else in each place. The places are in order, and do not overlap."""
    pieces: list[str] = []
    done = 0
    for place, new in changes:
        pieces += text[done : place.start], new
        done = place.end
    return "".join([*pieces, text[done:]])


def parse(text: str) -> dict[str, Any] | list[Any] | None:
    """The JSON object or list that the text is, if it is one."""
    try:
        value = json.loads(text)
        check_depth(value)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def _assignment(sensitive: Sensitive, text: str) -> str:
    """A sensitive name and what joins it to its value. In `proxy:8080`, a colon does not."""
    colon = ":" if text.lstrip("\ufeff \t\r\n").startswith(("{", "[")) else r""":(?=[\s"'])"""
    return rf"""({sensitive.pattern})(?:\\?["'”]\s*[:=]|["']\s+(?=["'])|\s*=|\s*{colon})\s*+"""


def _in_json(sensitive: Sensitive, text: str, name: str) -> Iterator[Place]:
    """Each string or number under a sensitive name, and each string that has a secret inside."""
    outer = [name]
    for token in _JSON_TOKEN.finditer(text):
        if token[2]:
            name = outer[-1] if sensitive.matches(outer[-1]) else json.loads(token[1])
        elif token[0] in "{[":
            outer.append(name)
        elif token[0] in "}]":
            name = outer.pop()
        elif sensitive.matches(name):
            if token[0] not in ("true", "false", "null"):
                yield Place(*token.span(), "json", name)
        elif token[1] and in_setting(sensitive, json.loads(token[1])):
            yield Place(*token.span(), "json", name)
