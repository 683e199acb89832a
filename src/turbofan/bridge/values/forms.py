"""How each kind of value is taken apart and put together, and the forms of Python's own kinds."""

import base64
import collections
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

EXACT_VERSION = 100
"""In an envelope, says that the data is in one of these forms and not in Airflow's."""

ENUM = "enum.Enum"

ENVELOPE_KEYS = frozenset({"__classname__", "__var"})
"""A dict with one of these would be read as an envelope, of today or of Airflow 2."""


class Unsendable(TypeError):
    """A value would not come back as it is. The message says why, and what to do."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.parts: list[Any] = []
        """The value at fault, and then each one that holds the one before."""

    @property
    def path(self) -> str:
        """Such as `['rows'][2].price`. It passes over the lists that forms have made."""
        steps, outer = [], self.parts[-1]
        for inner in self.parts[-2::-1]:
            if step := _step(outer, inner):
                steps.append(step)
                outer = inner
        return "".join(steps)


def _step(outer: Any, inner: Any) -> str:
    if isinstance(outer, dict | list | tuple):
        entries = outer.items() if isinstance(outer, dict) else enumerate(outer)
        return next((f"[{key!r}]" for key, each in entries if each is inner), "")
    attributes = getattr(outer, "__dict__", {})
    return next((f".{name}" for name, each in attributes.items() if each is inner), "")


@dataclass(frozen=True)
class StoredForm:
    name: str
    """The public path of a class, which is imported only when a value of it arrives."""
    take_apart: Callable[[Any], Any]
    """Gives simpler values, which are encoded in turn."""
    build: Callable[[Any, Any], Any] = lambda kind, data: kind(data)
    subclasses: Literal["refused", "named", "in the data"] = "refused"
    """With "named", the subclass and its attributes are stored, and `build` gets that class."""
    version: int = EXACT_VERSION
    """Airflow's number, where its data is exact or it can read ours."""
    is_packed: bool = False
    """The encoded data is compressed."""

    def build_subclass(self, kind: Any, data: Any) -> Any:
        try:
            return self.build(kind, data)
        except TypeError:  # a class that is written in C must make its instances itself
            return kind(self.build(pkgutil.resolve_name(self.name), data))


def to_base64(data: Any) -> str:
    return base64.b64encode(data).decode()


def _from_parts(kind: Any, parts: Any) -> Any:
    return kind(*parts)


def _int_text(value: int) -> str:
    # Python refuses to convert more than 4,300 decimal digits.
    return int.__repr__(value) if value.bit_length() < 10_000 else hex(value)


def _filled(base: Any, fill: Callable[[Any, Any], None]) -> Callable[[Any, Any], Any]:
    """Builds a mutable value without its class's `__init__`, whose arguments may be any."""

    def build(kind: Any, data: Any) -> Any:
        made = base.__new__(kind)
        fill(made, data)
        return made

    return build


def is_unicode(text: str) -> bool:
    """Not if it has half a surrogate pair, as the name of a file may."""
    try:
        msgspec.msgpack.encode(text)  # the string keeps its UTF-8, which sending it needs next
    except UnicodeEncodeError:
        return False
    return True


def is_plain_key(key: Any) -> bool:
    return type(key) is str and key not in ENVELOPE_KEYS and is_unicode(key)


def _entries(value: Any) -> Any:
    """A plain dict has a form only if some key needs one, and that key goes in a pair.

    The others stay keys, since secrets are masked by the names that they lie under.
    """
    if type(value) is dict:
        return [{key: each} if is_plain_key(key) else [key, each] for key, each in value.items()]
    base: Any = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
    return dict(base.items(value))


def _fill_dict(made: Any, entries: Any) -> None:
    for entry in entries if type(entries) is list else [entries]:
        dict.update(made, dict([entry]) if type(entry) is list else entry)


def _fill_ordered(made: Any, entries: Any) -> None:
    for key, each in entries.items():
        collections.OrderedDict.__setitem__(made, key, each)


_FACTORIES = {kind.__name__: kind for kind in (bool, dict, float, int, list, set, str, tuple)}


def _defaultdict_parts(value: Any) -> list[Any]:
    """A function cannot be sent, so a factory is kept only if it is a built-in type."""
    factory = next((n for n, kind in _FACTORIES.items() if kind is value.default_factory), None)
    return [factory, _entries(value)]


def _fill_defaultdict(made: Any, parts: Any) -> None:
    made.default_factory = _FACTORIES.get(parts[0])
    dict.update(made, parts[1])


def _build_memoryview(kind: Any, parts: Any) -> Any:
    text, layout, shape = parts
    view = kind(base64.b64decode(text))
    return view.cast(layout, shape) if len(shape) != 1 else view.cast(layout)


def _build_row(kind: Any, parts: Any) -> Any:
    return pkgutil.resolve_name("sqlalchemy.engine.result_tuple")(parts[0])(parts[1])


def _state(value: Any) -> Any:
    return value.__getstate__()


def _from_state(kind: Any, state: Any) -> Any:
    made = kind()
    made.__setstate__(state)
    return made


def _build_decimal(kind: Any, data: Any) -> Any:
    import decimal

    return decimal.Decimal.__new__(kind, str(data))  # Airflow's data is a number


FORMS = (
    StoredForm("builtins.int", _int_text, lambda kind, text: int.__new__(kind, text, 0), "named"),
    StoredForm("builtins.float", float.__repr__, float.__new__, "named"),
    StoredForm(
        "builtins.str",
        lambda text: str.encode(text, "unicode_escape").decode(),
        lambda kind, text: str.__new__(kind, text.encode().decode("unicode_escape")),
        "named",
    ),
    StoredForm(
        "builtins.bytes",
        to_base64,
        lambda kind, text: bytes.__new__(kind, base64.b64decode(text)),
        "named",
    ),
    StoredForm("builtins.bytearray", to_base64, lambda kind, text: kind(base64.b64decode(text))),
    StoredForm(
        "builtins.memoryview",
        lambda view: [to_base64(view.tobytes()), view.format, list(view.shape)],
        _build_memoryview,
    ),
    StoredForm("builtins.complex", lambda number: [number.real, number.imag], _from_parts),
    StoredForm("builtins.range", lambda span: [span.start, span.stop, span.step], _from_parts),
    StoredForm("builtins.list", list.copy, _filled(list, list.extend), "named"),
    StoredForm("builtins.tuple", list, tuple.__new__, "named", version=1),
    StoredForm("builtins.set", list, _filled(set, set.update), "named", version=1),
    StoredForm("builtins.frozenset", list, frozenset.__new__, "named", version=1),
    StoredForm("builtins.dict", _entries, _filled(dict, _fill_dict), "named"),
    StoredForm(
        "collections.OrderedDict",
        _entries,
        _filled(collections.OrderedDict, _fill_ordered),
        "named",
    ),
    StoredForm(
        "collections.defaultdict",
        _defaultdict_parts,
        _filled(collections.defaultdict, _fill_defaultdict),
        "named",
    ),
    StoredForm("collections.deque", lambda queue: [list(queue), queue.maxlen], _from_parts),
    StoredForm("decimal.Decimal", str, _build_decimal, "named", version=1),
    StoredForm(
        "fractions.Fraction", lambda ratio: [ratio.numerator, ratio.denominator], _from_parts
    ),
    StoredForm("uuid.UUID", str, version=1),
    StoredForm("pathlib.PosixPath", str),
    StoredForm("pathlib.PurePosixPath", str),
    StoredForm("pathlib.PureWindowsPath", str),
    *(
        StoredForm(f"ipaddress.IPv{version}{name}", str)
        for version in "46"
        for name in ("Address", "Interface", "Network")
    ),
    # What database drivers give.
    StoredForm("asyncpg.pgproto.pgproto.UUID", str),
    StoredForm("psycopg.types.range.Range", _state, _from_state),
    *(
        StoredForm(f"psycopg2.extras.{name}Range", _state, _from_state)
        for name in ("Numeric", "Date", "DateTime", "DateTimeTZ")
    ),
    StoredForm("sqlalchemy.engine.Row", lambda row: [list(row._fields), list(row)], _build_row),
    StoredForm(
        "sqlalchemy.engine.RowMapping",
        lambda row: [list(row), list(row.values())],
        lambda kind, parts: _build_row(kind, parts)._mapping,
    ),
)
