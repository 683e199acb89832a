"""The ways in which a secret gets written."""

import base64
import html
import json
import re
from functools import lru_cache
from urllib.parse import quote, quote_plus

SHORTEST_MASKED_LINE = 8
SHORTEST_IN_BASE64 = 6

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.-]+")


@lru_cache(1024)
def spellings(secret: str) -> frozenset[str]:
    """As it is and escaped, once or twice: JSON gets printed in a list, or put into a URL."""
    if _NEVER_ESCAPED.fullmatch(secret):
        return frozenset([secret, *_in_base64(secret)])
    forms = {twice for once in _in_literals(secret) for twice in _escaped(once)}
    # A Connection's URI, which may hold JSON, as a part of another URL.
    in_urls = {form for form in forms if "%" in form and form.isascii() and " " not in form}
    forms |= {quote(form, safe=safe) for form in in_urls for safe in ("", "/")}
    forms |= _in_base64(secret)
    # Output is masked line by line, and a private key has many.
    lines = map(str.strip, secret.splitlines())
    return frozenset(forms | {line for line in lines if len(line) >= SHORTEST_MASKED_LINE})


def _in_base64(secret: str) -> set[str]:
    """Bytes are stored so. The text depends on where in a group of three bytes the secret starts.

    The characters at each end that also depend on the neighbouring bytes are left out.
    """
    forms = set()
    for before, mixed in ((0, 0), (1, 2), (2, 3)):
        data = bytes(before) + secret.encode(errors="replace")
        forms.add(base64.b64encode(data).decode()[mixed : len(data) * 4 // 3])
    return {form for form in forms if len(form) >= SHORTEST_IN_BASE64}


def _in_literals(text: str) -> set[str]:
    return {
        text,
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
        repr(text)[1:-1],
        # Inside a longer string that has both kinds of quote.
        repr(text + '"')[1:-2],
    }


def _escaped(text: str) -> set[str]:
    data = text.encode(errors="replace")
    as_jinja_json = re.sub("[<>&']", lambda char: f"\\u{ord(char[0]):04x}", json.dumps(text)[1:-1])
    return _in_literals(text) | {
        quote(data, safe=""),
        quote(data),
        quote_plus(data),
        # SQLAlchemy's URLs.
        quote(data, safe=" +"),
        repr(data)[2:-1],
        html.escape(text),
        html.escape(text).replace("&quot;", "&#34;").replace("&#x27;", "&#39;"),
        as_jinja_json,
        # In a shell's single quotes, by shlex and by `set -x`, and in SQL's.
        *(text.replace("'", quoted) for quoted in ("'\"'\"'", "'\\''", "''")),
    }
