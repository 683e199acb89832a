"""Reading a form or a query string. A wrong value leaves a message for its field."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from turbofan.errors import Conflict, Invalid, Unavailable
from turbofan.nesting import check_depth

S = TypeVar("S", bound=str)

LARGEST_INTEGER = 2**31 - 1
_DATE_LENGTH = len("2026-01-31")
WHOLE_FORM = ""
"""The key of a message that belongs to no one field."""


def as_typed(text: str) -> str:
    """A text area keeps no difference between line endings."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


class Form:
    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        self.pairs = [(name, as_typed(value)) for name, value in pairs]
        self._values = dict(self.pairs)
        self.errors: dict[str, str] = {}
        self.instants: dict[str, datetime] = {}
        """The times that have been read, for the browser to show in its own zone."""

    def __getitem__(self, name: str) -> str:
        """Exactly what was typed."""
        return self._values.get(name, "")

    def fill(self, values: Mapping[str, object]) -> None:
        """What the fields start with. A link cannot slip other values into them."""
        for name, value in values.items():
            self._values[name] = "" if value is None else str(value)

    def merge(self, stored: Mapping[str, object], is_post: bool) -> None:
        """For the fields of a record that someone else may save while the form is open.

        The form carries what each field held at first, as `was.NAME`. A field that was left alone
        takes what is stored now, and one that both have changed is refused once.
        """
        for name, value in stored.items():
            now = "on" if value is True else "" if value is None or value is False else str(value)
            now, was = as_typed(now), self._values.get(f"was.{name}")
            if not is_post:
                self.fill({name: now, f"was.{name}": now})
            elif self[name] == was:
                self.fill({name: now})
            elif was is not None and now not in (was, self[name]):
                self.fill({f"was.{name}": now})
                problem = f"Someone has just changed this to {now!r}. Save again to replace that."
                self.reject(name, problem)

    @property
    def originals(self) -> dict[str, str]:
        """What `merge` needs to be sent back."""
        return {name: value for name, value in self._values.items() if name.startswith("was.")}

    def reject(self, name: str, message: str) -> None:
        self.errors.setdefault(name, message)

    @contextmanager
    def blaming(self, name: str = WHOLE_FORM) -> Iterator[None]:
        """Show a refusal beside the field that it names, or else beside this one."""
        try:
            yield
        except (Invalid, Conflict) as error:
            self.reject(error.field or name, str(error))
        except Unavailable as error:
            self.reject(WHOLE_FORM, str(error))

    def text(self, name: str, required: bool = False) -> str:
        value = self[name].strip()
        if required and not value:
            self.reject(name, "This is required.")
        return value

    def optional(self, name: str) -> str | None:
        return self.text(name) or None

    def every(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name and value]

    def flag(self, name: str) -> bool:
        return self[name].lower() in ("on", "true", "1")

    def choice(self, name: str, options: Sequence[S], required: bool = False) -> S | None:
        value = self.text(name, required).lower()
        found = next((option for option in options if option == value), None)
        if value and found is None:
            self.reject(name, f"Choose one of: {', '.join(options)}.")
        return found

    def integer(
        self, name: str, least: int = 0, most: int = LARGEST_INTEGER, required: bool = False
    ) -> int | None:
        if not (value := self.text(name, required)):
            return None
        try:
            number = int(value)
        except ValueError:
            self.reject(name, "Enter a whole number.")
            return None
        if least <= number <= most:
            return number
        self.reject(name, f"The least is {least}." if number < least else f"The most is {most}.")
        return None

    def instant(self, name: str, required: bool = False, is_end: bool = False) -> datetime | None:
        """A date, with the time in the field `NAME.time`, or both in one.

        A date alone is the start of that day or, with `is_end`, its end. A time without an offset
        is in the zone that the browser put in the field `zone`.
        """
        clock_time = self.text(f"{name}.time")
        if not (value := self.text(name, required)):
            if clock_time:
                self.reject(name, "Give a date for this time.")
            return None
        if clock_time:
            value += f"T{clock_time}"
        elif is_end and len(value) == _DATE_LENGTH:
            value += "T23:59:59.999999"
        try:
            typed = datetime.fromisoformat(value)
            zone = typed.tzinfo or ZoneInfo(self["zone"] or "UTC")
            instant = typed.replace(tzinfo=zone).astimezone(UTC)
        except (ZoneInfoNotFoundError, OSError):
            self.reject(name, f"The time zone {self['zone']!r} is not known.")
            return None
        except (ValueError, OverflowError):
            self.reject(name, "Enter a date and time, like 2026-01-31 09:00.")
            return None
        self.instants[name] = instant
        is_timed = clock_time or len(self.text(name)) > _DATE_LENGTH
        if is_timed and instant.astimezone(zone).replace(tzinfo=None) != typed.replace(tzinfo=None):
            self.reject(name, f"The clocks in {zone} skip this time.")
        return instant

    def json(self, name: str) -> Any:
        try:
            value = msgspec.json.decode(self.text(name).removeprefix("\ufeff") or "null")
            check_depth(value)
        except (ValueError, RecursionError) as error:
            self.reject(name, f"This is not valid JSON. The cause: {error}.")
            return None
        return value

    def json_object(self, name: str) -> dict[str, Any]:
        value = self.json(name)
        if value is not None and not isinstance(value, dict):
            self.reject(name, 'Enter a JSON object, like {"key": "value"}.')
            return {}
        return value or {}
