"""The filters, order and paging of a list route, under Airflow's names."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, Generic, get_origin

from fastapi import Request
from pydantic import Field, TypeAdapter, ValidationError
from sqlalchemy import Connection

from turbofan import clock
from turbofan.api.bodies import Integer, Moment
from turbofan.api.failures import unprocessable
from turbofan.errors import Invalid
from turbofan.operations.backend import Backend
from turbofan.settings import AirflowConfig
from turbofan.store.listing import Listing, R

MAX_LIMIT = 10_000
"""A smaller limit is cut to `[api] maximum_page_limit`, as in Airflow. A larger one is refused."""
MAX_VALUES = 1000
MAX_TEXT_CHARS = 1000

BOUNDS = ("gte", "gt", "lte", "lt")

Text = Annotated[str, Field(max_length=MAX_TEXT_CHARS)]
Conditions = dict[str, Any]


@dataclass(frozen=True)
class Filter:
    type: Any = Text
    to: str | Callable[[Any], Conditions] | None = None
    """The listing's name for it, or what makes conditions of its value. `None`: the same name."""

    def conditions(self, name: str, value: Any) -> Conditions:
        return self.to(value) if callable(self.to) else {self.to or name: value}


def left_to_route(kind: Any = Text) -> Filter:
    """A parameter that the route itself reads from `Query.given`."""
    return Filter(kind, lambda _value: {})


def ranges(*names: str, of: Any = Moment) -> dict[str, Filter]:
    return {f"{name}_{bound}": Filter(of) for name in names for bound in BOUNDS}


def open_ranges(*names: str) -> dict[str, Filter]:
    """Ranges of a time that may not have come yet, which Airflow takes to be in the future."""

    def conditions(name: str, bound: str, value: Any) -> Conditions:
        matches_unset = bound.startswith("g") or value >= clock.now()
        return {f"{name}_{bound}" + ("_or_null" if matches_unset else ""): value}

    return {
        f"{name}_{bound}": Filter(Moment, partial(conditions, name, bound))
        for name in names
        for bound in BOUNDS
    }


def patterns(name: str, field: str | None = None) -> dict[str, Filter]:
    suffixes = ("_pattern", "_prefix_pattern")
    return {name + suffix: Filter(Text, (field or name) + suffix) for suffix in suffixes}


@dataclass(frozen=True)
class Page(Generic[R]):
    items: list[R]
    totals: dict[str, Any]
    """The members of the reply besides the items."""


@dataclass(frozen=True)
class Query:
    given: dict[str, Any]
    conditions: list[Conditions]
    order: list[str]
    limit: int
    offset: int

    def narrow(self, listing: Listing[R]) -> Listing[R]:
        for conditions in self.conditions:
            listing = listing.where(**conditions)
        return listing.order_by(*self.order)

    def page(self, connection: Connection, listing: Listing[R]) -> Page[R]:
        listing = self.narrow(listing)
        totals = {"total_entries": listing.count(connection)}
        if "cursor" not in self.given:
            return Page(listing.fetch(connection, self.limit, self.offset), totals)
        if self.offset:
            raise Invalid("Give either cursor or offset, not both.")
        cursor = self.given["cursor"]
        backwards = cursor.startswith("-")
        rest = listing.reversed() if backwards else listing
        if cursor:
            rest = rest.after(_position(cursor.removeprefix("-")))
        items = rest.fetch(connection, self.limit + 1)
        goes_on = len(items) > self.limit
        items = items[: self.limit][:: -1 if backwards else 1]
        has_next, has_previous = (True, goes_on) if backwards else (goes_on, bool(cursor))
        cursors = {
            "next_cursor": _cursor(listing, items[-1]) if items and has_next else None,
            "previous_cursor": "-" + _cursor(listing, items[0]) if items and has_previous else None,
        }
        return Page(items, totals | cursors)


class Search:
    """A dependency that reads a route's query: `Annotated[Query, Depends(Search(...))]`."""

    def __init__(
        self,
        filters: Mapping[str, Filter] | None = None,
        order: Mapping[str, str] | None = None,
        default_order: tuple[str, ...] = (),
        has_cursor: bool = False,
    ) -> None:
        """`order` gives the listing's field for each name that `order_by` takes."""
        self._order = order or {}
        self._default_order = default_order
        self._filters = {
            "limit": left_to_route(Annotated[int, Field(ge=0, le=MAX_LIMIT)]),
            "offset": left_to_route(Annotated[Integer, Field(ge=0)]),
            **({"order_by": left_to_route(list[Text])} if order else {}),
            **({"cursor": left_to_route(str)} if has_cursor else {}),
            **(filters or {}),
        }
        self.parameters = set(self._filters)

    async def __call__(self, request: Request) -> Query:
        raw: dict[str, Any] = {}
        for name in self.parameters.intersection(request.query_params):
            values = request.query_params.getlist(name)
            takes_many = get_origin(self._filters[name].type) is list
            if len(values) > 1 and not takes_many:
                raise unprocessable("This parameter takes one value.", "query", name)
            raw[name] = values if takes_many else values[0]
        return self._read(request.app.state.backend, raw, "query")

    def from_body(self, api: Backend, body: dict[str, Any]) -> Query:
        """The same, from the body of a batch route."""
        renamed = {"page_limit": "limit", "page_offset": "offset"}
        raw: dict[str, Any] = {"limit": 100}
        for name, value in body.items():
            if name in renamed.values() or renamed.get(name, name) not in self._filters:
                if value in (None, []):
                    continue
                raise unprocessable("This field is not supported here.", "body", name)
            if value not in (None, []):
                raw[renamed.get(name, name)] = [value] if name == "order_by" else value
        return self._read(api, raw, "body")

    def _read(self, api: Backend, raw: dict[str, Any], place: str) -> Query:
        given = {}
        for name, value in raw.items():
            if isinstance(value, list) and len(value) > MAX_VALUES:
                raise unprocessable(f"Give at most {MAX_VALUES:,} values.", place, name)
            try:
                given[name] = _adapter(self._filters[name].type).validate_python(value)
            except ValidationError as error:
                raise unprocessable(error.errors()[0]["msg"], place, name) from None
        default_page, max_page = page_limits(api.config)
        return Query(
            given,
            [self._filters[name].conditions(name, value) for name, value in given.items()],
            [self._field(name) for name in given.get("order_by", self._default_order)],
            min(given.get("limit", default_page), max_page),
            given.get("offset", 0),
        )

    def _field(self, name: str) -> str:
        bare = name.removeprefix("-")
        if bare not in self._order:
            raise Invalid(f"Cannot order by {bare!r}. Use one of: {', '.join(self._order)}.")
        return name.removesuffix(bare) + self._order[bare]


def page_limits(config: AirflowConfig) -> tuple[int, int]:
    """The size of a page if the request names none, and the largest size."""
    default = config.integer("api", "fallback_page_limit", 50)
    largest = config.integer("api", "maximum_page_limit", 100)
    if min(default, largest) < 1:
        raise Invalid("[api] fallback_page_limit and maximum_page_limit must be at least 1.")
    return default, largest


def sortable(*names: str, **renamed: str) -> dict[str, str]:
    return {name: name for name in names} | renamed


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _cursor(listing: Listing[R], record: R) -> str:
    return base64.urlsafe_b64encode(listing.position(record)).decode()


def _position(cursor: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(cursor)
    except ValueError:
        raise Invalid("The cursor is not one that this API gave out.") from None
