"""A form field for a text with secrets in it, such as a Variable's value.

No secret and no mask is ever in an editable field. The text is cut at its secrets, each piece
between them gets a text area, and each secret gets a choice: keep, replace or remove. Saving joins
the pieces again, so every character that was not edited stays as it was stored.
"""

import hashlib
import json
import re
from collections.abc import Callable
from difflib import SequenceMatcher
from urllib.parse import quote

from turbofan.masking import places
from turbofan.masking.names import MASK
from turbofan.masking.places import Place
from turbofan.web.forms import Form, as_typed

MOST_SECRETS = 50
"""A text with more can only be kept or replaced as a whole."""

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_LINE = re.compile(r"[^\r\n]*+(?:\r\n|\r|\n)|[^\r\n]+")


class SecretText:
    def __init__(
        self, name: str, stored: str, find: Callable[[str], list[Place]], *, whole: bool = False
    ) -> None:
        """`find` gives the places of a text's secrets. With `whole`, all of it is one secret."""
        self.name = name
        self._stored = stored
        self._find = find
        self.places = find(stored)
        if stored and (whole or len(self.places) > MOST_SECRETS):
            self.places = [Place(0, len(stored), "text", "")]
        bounds = [0, *(at for place in self.places for at in place[:2]), len(stored)]
        self.pieces = [stored[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True)]
        self.is_whole = self.pieces == ["", ""]
        self.version = hashlib.sha256(repr(self.pieces).encode()).hexdigest()[:16]
        """Tells whether a form was made for this text. It reveals nothing of the secrets."""

    @staticmethod
    def sent(form: Form, is_post: bool) -> Form:
        """A link cannot slip a value or a choice into the field."""
        return form if is_post else Form([])

    def field_of(self, number: int) -> str:
        return f"{self.name}.text{number}" if self.places else self.name

    def shown(self, form: Form, number: int) -> str:
        """What was typed, unless that would send a new secret back. The browser still has it."""
        typed = dict(form.pairs).get(self.field_of(number))
        return self.pieces[number] if typed is None or self._find(typed) else typed

    def read(self, form: Form) -> str:
        version = form[f"{self.name}.version"]
        if (version or self.places) and version != self.version:
            form.reject(self.name, "This has changed since the form was opened. Open it again.")
            return self._stored
        if form.flag(f"{self.name}.anew"):
            text = form[f"{self.name}.all"]
            if not text:
                form.reject(self.name, "Enter the new text, or untick “Write all of it anew”.")
        elif (text := self._joined(form)) == self._stored:
            return text
        if any(text[place.start : place.end].strip('" \n') == MASK for place in self._find(text)):
            form.reject(self.name, f"{MASK} is the mask, and no secret. Enter the secret itself.")
        return text

    def _joined(self, form: Form) -> str:
        text, kept = self._piece(form, 0), []
        for number, place in enumerate(self.places):
            choice = form.choice(f"{self.name}.choice{number}", ("keep", "replace", "remove"))
            typed = form[f"{self.name}.new{number}"]
            if choice == "replace":
                text += self._replacement(form, place, typed)
            elif typed:
                form.reject(self.name, "You have entered a new secret. Choose Replace to use it.")
            elif choice != "remove":
                kept.append((len(text), len(text) + place.end - place.start))
                text += self._stored[place.start : place.end]
            text += self._piece(form, number + 1)
        if self.places and not self.is_whole:
            self._check(form, text, kept)
        return text

    def _piece(self, form: Form, number: int) -> str:
        stored = self.pieces[number]
        if self.places and not stored:
            return ""
        return _with_line_ends(form[self.field_of(number)], stored, "\r\n" in self._stored)

    def _replacement(self, form: Form, place: Place, typed: str) -> str:
        if not typed:
            form.reject(self.name, "Enter the new secret, or choose Keep.")
        elif typed != typed.strip("\n") and "\n" not in typed.strip("\n"):
            form.reject(self.name, "The new secret starts or ends with a line break. Remove it.")
        if place.kind == "url":
            return quote(typed, safe="*")
        stays_number = self._stored[place.start] != '"' and _JSON_NUMBER.fullmatch(typed)
        if place.kind == "json" and not stays_number:
            return json.dumps(typed, ensure_ascii=False)
        return typed

    def _check(self, form: Form, text: str, kept: list[tuple[int, int]]) -> None:
        if self.places[0].kind == "json" and places.parse(text) is None:
            form.reject(self.name, "With its secrets in their places, this is not valid JSON.")
        elif not set(kept) <= {place[:2] for place in self._find(text)}:
            form.reject(
                self.name,
                "This edit would change a secret that you keep, or bring it into view. Leave the "
                "text next to it as it is, or replace the secret.",
            )


def _with_line_ends(typed: str, stored: str, uses_crlf: bool) -> str:
    """A text area has one kind of line end. Each line that was not edited gets its own back."""
    if typed == as_typed(stored):
        return stored
    if "\r" not in stored and not uses_crlf:
        return typed
    old, new = _LINE.findall(stored), _LINE.findall(typed)
    lines = [line.replace("\n", "\r\n") for line in new] if uses_crlf else list(new)
    for was, at, count in SequenceMatcher(None, [*map(as_typed, old)], new).get_matching_blocks():
        lines[at : at + count] = old[was : was + count]
    return "".join(lines)
