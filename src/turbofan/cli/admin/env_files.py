"""Files of NAME=VALUE lines, which have two readings.

Airflow writes and reads them *literally*: all that follows the first = is the value. People write
them for *dotenv* tools, to which quotes, spaces around a value, `export` and `# comments` are
syntax. A file is imported only if both readings agree, or if a flag or the file says which holds.
"""

import io
import re
from collections.abc import Callable, Mapping

from dotenv.parser import parse_stream

from turbofan.errors import Invalid

LITERAL_HEADER = "# turbofan: literal (all that follows the first = is the value, quotes included)"

Lines = dict[int, tuple[str, str] | None]
"""Each entry by the number of its first line. `None` is a line that cannot be read."""


def parse(text: str, literal: bool | None, trim: Callable[[str], str]) -> list[tuple[str, str]]:
    """Readings agree on a value if they are the same after `trim`."""
    text = re.sub(r"\r\n?", "\n", text)
    if literal is None and LITERAL_HEADER in map(str.strip, text.split("\n")):
        literal = True
    lines = _read_dotenv(text) if literal is False else _read_literally(text)
    other = _read_dotenv(text) if literal is None else lines

    def meaning(entry: tuple[str, str] | None) -> tuple[str, str] | None:
        return entry and (entry[0], trim(entry[1]))

    for number, entry in lines.items():
        if meaning(entry) != meaning(other.get(number)):
            raise ValueError(
                f"line {number} can be read in two ways. Pass --dotenv if quotes, outer spaces, "
                "`export` and # comments are not part of the names and values, as in a file that "
                "a person typed. Pass --literal if they are, as in a file that Airflow exported"
            )
        if entry is None:
            raise ValueError(f"line {number} is not NAME=VALUE")
    return [entry for entry in lines.values() if entry]


def render(entries: Mapping[str, str]) -> str:
    """Literal lines, which Airflow can import too. They say so if that matters."""
    for name, value in entries.items():
        if "\r" in name + value or _read_literally(f"{name}={value}") != {1: (name, value)}:
            raise Invalid(
                f"{name!r} cannot be written as one line of a .env file. Export to .json."
            )
    text = "".join(f"{name}={value}\n" for name, value in entries.items())
    return text if _read_dotenv(text) == _read_literally(text) else f"{LITERAL_HEADER}\n{text}"


def _read_literally(text: str) -> Lines:
    lines: Lines = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            name, equals, value = line.partition("=")
            lines[number] = (name.strip(), value) if equals and name.strip() else None
    return lines


def _read_dotenv(text: str) -> Lines:
    lines: Lines = {}
    for name, value, (source, start), is_faulty in parse_stream(io.StringIO(text)):
        if name or is_faulty:
            # The parser counts the empty lines before an entry as a part of it.
            number = start + source.removesuffix(source.lstrip()).count("\n")
            lines[number] = (name, value) if name and value is not None else None
    return lines
