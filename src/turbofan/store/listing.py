"""Filtering, ordering and paging, the same for every kind of record."""

import operator
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from fnmatch import fnmatchcase
from typing import Any, Generic, Self, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from turbofan.errors import Invalid, NotFound

MAX_ALTERNATIVES = 100

R = TypeVar("R", bound=msgspec.Struct)
Field = ColumnElement[Any]
Condition = ColumnElement[bool]


def _equals(field: Field, value: Any) -> Condition:
    is_many = isinstance(value, list | tuple | set | frozenset | sa.Select)
    return field.in_(value) if is_many else field == value


def _alternatives(pattern: str) -> list[str]:
    if pattern == "~":
        return [""]
    terms = [term.strip() for term in pattern.split("|") if term.strip()]
    if len(terms) > MAX_ALTERNATIVES:
        raise Invalid(f"A pattern can have at most {MAX_ALTERNATIVES} alternatives.")
    return terms or [pattern]


class _Like(sa.FunctionElement[bool]):
    """`ilike`, but for the `lower()` that it adds on SQLite, where it slows a scan down."""

    type = sa.Boolean()
    inherit_cache = True


@compiles(_Like)
def _compile_like(element: _Like, compiler: SQLCompiler, **options: Any) -> str:
    text, pattern = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"({text} LIKE {pattern} ESCAPE '\\')"
    return f"({text} ILIKE {pattern})"


def _contains(field: Field, pattern: str) -> Condition:
    # PostgreSQL's LIKE takes a backslash as an escape, so SQLite's is told to as well.
    terms = (term.replace("\\", "\\\\") for term in _alternatives(pattern))
    return sa.or_(*(_Like(field, f"%{term}%") for term in terms))


def _starts_with(field: Field, pattern: str) -> Condition:
    return sa.or_(*(has_prefix(field, term) for term in _alternatives(pattern)))


def pattern_matcher(pattern: str, is_prefix: bool) -> Callable[[str], bool]:
    """The two pattern filters, for names that are in a spec and not in a column."""
    terms = _alternatives(pattern)
    if is_prefix:
        return lambda name: name.startswith(tuple(terms))
    wildcards = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})
    globs = [f"*{term.lower().translate(wildcards)}*" for term in terms]
    return lambda name: any(fnmatchcase(name.lower(), glob) for glob in globs)


def has_prefix(field: Field, prefix: str) -> Condition:
    """Minds letter case on both databases, which LIKE does not."""
    return sa.func.substr(field, 1, len(prefix)) == prefix


def seconds_between(start: Field, end: Field) -> Field:
    microseconds = sa.type_coerce(end, sa.BigInteger) - sa.type_coerce(start, sa.BigInteger)
    return sa.cast(microseconds, sa.Double) / sa.literal(1e6, sa.Double)


class _Document(sa.FunctionElement[Any]):
    """Text that holds JSON. PostgreSQL must be told so, and SQLite would cast it to a number."""

    type = sa.JSON()
    inherit_cache = True


@compiles(_Document)
def _compile_document(element: _Document, compiler: SQLCompiler, **options: Any) -> str:
    text = compiler.process(element.clauses, **options)
    return text if compiler.dialect.name == "sqlite" else f"CAST({text} AS JSON)"


def json_text(field: Field, *path: str) -> Field:
    text: Field = _Document(field)[path].as_string()
    return text


SUFFIXES: dict[str, Callable[[Field, Any], Condition]] = {
    "": _equals,
    "_gte": operator.ge,
    "_gt": operator.gt,
    "_lte": operator.le,
    "_lt": operator.lt,
    "_pattern": _contains,
    "_prefix_pattern": _starts_with,
}


class Listing(Generic[R]):
    """The records of one kind. `where` and `order_by` return a new listing.

    A filter is named as in Airflow's REST API, by a field and a suffix:

        RUNS.where(dag_id="etl", state=["queued", "running"], start_date_gte=noon)
            .order_by("-run_after")
            .fetch(connection, limit=50)

    `_pattern` finds a part in any letter case, with SQL's `%` and `_`; `_prefix_pattern` finds an
    exact start. Both take alternatives joined by `|`. A further `_or_null` also finds the records
    that lack the field. A filter of `None` is left out.
    """

    def __init__(
        self,
        record: type[R],
        source: sa.FromClause,
        fields: Mapping[str, Field],
        key: tuple[str, ...],
        filters: Mapping[str, Callable[[Any], Condition]] | None = None,
        always: tuple[Condition, ...] = (),
    ) -> None:
        """`key` names the fields that tell records apart. They end every order."""
        self._record = record
        self._source = source
        self._fields = fields
        self._key = key
        self._filters = filters or {}
        self._conditions = always
        self._order = dict.fromkeys(key, False)  # field -> whether it descends

    def where(self, **filters: Any) -> Self:
        wanted = (
            self._condition(name, value) for name, value in filters.items() if value is not None
        )
        return self._narrowed(*wanted)

    def order_by(self, *names: str) -> Self:
        """A leading `-` descends. NULL is larger than any value."""
        order: dict[str, bool] = {}
        for name in names:
            if name.removeprefix("-") not in self._fields:
                raise Invalid(f"Cannot order by {name!r}: there is no such field.")
            order.setdefault(name.removeprefix("-"), name.startswith("-"))
        for name in self._key:
            order.setdefault(name, bool(names) and names[0].startswith("-"))
        ordered = copy(self)
        ordered._order = order
        return ordered

    def reversed(self) -> Self:
        return self.order_by(*(name if down else f"-{name}" for name, down in self._order.items()))

    def position(self, record: R) -> bytes:
        """A record's place in this order, which stays valid while others come and go."""
        return msgspec.json.encode({name: getattr(record, name) for name in self._order})

    def after(self, position: bytes) -> Self:
        types = {field.name: field.type for field in msgspec.structs.fields(self._record)}
        shape = msgspec.defstruct("Position", [(name, types[name]) for name in self._order])
        try:
            values = msgspec.json.decode(position, type=shape)
        except msgspec.DecodeError:
            raise Invalid("The cursor does not fit this order. Start again without it.") from None
        later: Condition = sa.false()
        for name, descends in reversed(self._order.items()):
            field, value = self._fields[name], getattr(values, name)
            later = _beyond(field, value, descends) | ((field == value) & later)
        return self._narrowed(later)

    def fetch(self, connection: Connection, limit: int | None = None, offset: int = 0) -> list[R]:
        names = self._record.__struct_fields__
        query = (
            self._select(*(self._fields[name].label(name) for name in names))
            .order_by(*(_sorted(self._fields[name], down) for name, down in self._order.items()))
            .limit(limit)
            .offset(offset or None)
        )
        rows = connection.execute(query)
        return [msgspec.convert(dict(zip(names, row, strict=True)), self._record) for row in rows]

    def first(self, connection: Connection) -> R | None:
        return next(iter(self.fetch(connection, limit=1)), None)

    def require(self, connection: Connection, problem: str) -> R:
        record = self.first(connection)
        if record is None:
            raise NotFound(problem)
        return record

    def count(self, connection: Connection) -> int:
        return int(connection.execute(self._select(sa.func.count())).scalar_one())

    def count_by(self, connection: Connection, *names: str) -> dict[tuple[Any, ...], int]:
        fields = [self._fields[name] for name in names]
        rows = connection.execute(self._select(sa.func.count(), *fields).group_by(*fields))
        return {tuple(row[1:]): row[0] for row in rows}

    def column(self, connection: Connection, name: str) -> list[Any]:
        """One field of every record, in no order."""
        return list(connection.scalars(self.values(name)))

    def values(self, name: str) -> sa.Select[Any]:
        """One field of these records, for a condition on another listing."""
        return self._select(self._fields[name])

    def _select(self, *columns: Field) -> sa.Select[Any]:
        return sa.select(*columns).select_from(self._source).where(*self._conditions)

    def _narrowed(self, *conditions: Condition) -> Self:
        narrowed = copy(self)
        narrowed._conditions = (*self._conditions, *conditions)
        return narrowed

    def _condition(self, name: str, value: Any) -> Condition:
        if name in self._filters:
            return self._filters[name](value)
        bare = name.removesuffix("_or_null")
        for suffix, compare in SUFFIXES.items():
            field = self._fields.get(bare.removesuffix(suffix)) if bare.endswith(suffix) else None
            if field is not None:
                condition = compare(field, value)
                return condition if bare == name else condition | field.is_(None)
        raise Invalid(f"There is no filter {name!r}.")


def columns(table: sa.FromClause, names: Sequence[str] | None = None) -> dict[str, Field]:
    return {name: table.c[name] for name in names or table.c.keys()}


def _sorted(field: Field, descends: bool) -> Field:
    if not getattr(field, "nullable", True):
        return field.desc() if descends else field.asc()
    return field.desc().nulls_first() if descends else field.asc().nulls_last()


def _beyond(field: Field, value: Any, descends: bool) -> Condition:
    if value is None:
        return field.is_not(None) if descends else sa.false()
    return field < value if descends else sa.or_(field > value, field.is_(None))
