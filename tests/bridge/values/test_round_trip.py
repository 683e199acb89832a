"""A value is encoded, carried as the product carries it, and decoded."""

import collections
import dataclasses
import enum
import ipaddress
import json
import os
import sys
import threading
import time
from datetime import UTC, date, datetime, timedelta, timezone
from datetime import time as time_of_day
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy as np
import pandas as pd
import pendulum
import pyarrow as pa
import pydantic
import pytest
import pytz
import sqlalchemy
from airflow.sdk import serde
from dateutil import relativedelta, tz
from hypothesis import example, given, settings
from hypothesis import strategies as st
from multidict import istr
from psycopg.types.range import Range
from psycopg2.extras import NumericRange, RealDictRow

from turbofan.bridge import sdk
from turbofan.bridge.values.decoding import decode
from turbofan.bridge.values.encoding import encode
from turbofan.protocol import values


def stored(value):
    sent = msgspec.msgpack.decode(msgspec.msgpack.encode(encode(value)))
    return msgspec.json.decode(values.encode("XCom", "key", sent))


def carried(value):
    return decode(stored(value))


def identity(value):
    """Differs wherever a reader could tell two values apart: `==` takes 1 for 1.0 and for True."""
    kind = type(value)
    if isinstance(value, dict):
        return kind, [(identity(key), identity(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return kind, list(map(identity, value))
    if isinstance(value, set | frozenset):
        return kind, sorted(map(str, map(identity, value)))
    if isinstance(value, datetime | time_of_day) and value is not pd.NaT:
        return kind, repr(value), value.utcoffset(), type(value.tzinfo)
    return kind, hex(value) if kind is int else repr(value)


@pytest.fixture(scope="module", autouse=True)
def allowed_classes():
    kinds = (Book, Shelf, Crate, Converting, Model, Loose, Order)
    names = {f"{kind.__module__}.{kind.__name__}" for kind in kinds}
    sdk.registered_classes.update(names)
    yield
    sdk.registered_classes.difference_update(names)


@pytest.fixture
def move_to(monkeypatch):
    def move(zone):
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    yield move
    monkeypatch.undo()
    time.tzset()


class Stamp(datetime):
    __slots__ = ("nanosecond",)


class Day(date):
    pass


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.Enum):
    LOW = (1, "low")


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Book:
    pages: Any


@dataclasses.dataclass(frozen=True)
class Shelf:
    books: list
    count: int = dataclasses.field(init=False, default=0)


@attrs.define
class Crate:
    _inner: Any
    lock: Any = attrs.field(init=False, factory=threading.Lock, eq=False, repr=False)


@dataclasses.dataclass
class Converting:
    cents: int
    factor: dataclasses.InitVar[int]

    def __post_init__(self, factor):
        self.cents *= factor


class Model(pydantic.BaseModel):
    price: Decimal


class Loose(pydantic.BaseModel):
    anything: Any
    renamed: int = pydantic.Field(alias="Renamed")


class Delivery(pydantic.BaseModel):
    at: datetime


class Order(pydantic.BaseModel):
    deliveries: list[Delivery]
    _attempts: int = 0


PLACES = st.sampled_from(["UTC", "Europe/Rome", "America/St_Johns", "Australia/Lord_Howe"])
OFFSETS = st.timedeltas(timedelta(hours=-23), timedelta(hours=23))
SECONDS = st.integers(-80_000, 80_000)
ZONES = st.one_of(
    st.none(),
    st.builds(timezone, OFFSETS),
    st.builds(timezone, OFFSETS, st.just("named")),
    *(PLACES.map(make) for make in (ZoneInfo, pendulum.timezone, tz.gettz, pytz.timezone)),
    SECONDS.map(pendulum.FixedTimezone),
    st.builds(tz.tzoffset, st.none(), SECONDS),
    st.sampled_from([UTC, tz.tzutc(), pytz.FixedOffset(90)]),
)
MOMENTS = st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=ZONES)
RECENT = st.datetimes(datetime(1980, 1, 1), datetime(2030, 1, 1))
HASHABLE = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.complex_numbers(), st.binary()),
    st.integers(-(2**200), 2**200),
    st.text(st.characters(exclude_categories=())),
    st.sampled_from(["__classname__", "__version__", "__data__", "__type", "__var", "__id__"]),
    *(st.decimals().filter(lambda number: not number.is_snan()), st.fractions(), st.uuids()),
    *(MOMENTS, st.dates(), st.times(timezones=ZONES), st.timedeltas(), st.ip_addresses()),
    MOMENTS.map(lambda at: Stamp.combine(at, at.timetz())),
    st.dates().map(lambda day: pendulum.date(day.year, day.month, day.day)),
    st.builds(pendulum.instance, RECENT, PLACES),
    st.builds(pendulum.duration, months=st.integers(-99, 99), seconds=SECONDS),
    st.builds(pd.Timestamp, st.integers(0, 2**60), tz=st.none() | PLACES),
    st.integers(-(2**62), 2**62).map(pd.Timedelta),
    st.floats(width=32).map(np.float32),
    st.integers(0, 2**64 - 1).map(np.uint64),
)
VALUES = st.recursive(
    HASHABLE | st.binary().map(bytearray),
    lambda inner: st.one_of(
        *(st.lists(inner), st.lists(inner).map(tuple), st.builds(Point, inner, inner)),
        *(st.sets(HASHABLE, max_size=3), st.frozensets(HASHABLE, max_size=3)),
        st.dictionaries(HASHABLE, inner, max_size=3),
        st.dictionaries(HASHABLE, inner, max_size=3).map(collections.OrderedDict),
    ),
    max_leaves=8,
)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abé_"), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(VALUES)
@example({1: "a", "1": "b"})
@example([Decimal("98765432109876543.21"), Decimal("7.50"), Decimal("1E+3"), -(10**5000), -0.0])
@example({"__classname__": "builtins.tuple", "__version__": 1, "__data__": []})
@example(datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Rome")))
@example(pytz.timezone("Europe/Rome").localize(datetime(2025, 10, 26, 2, 30), is_dst=True))
@example(pytz.timezone("America/St_Johns").localize(datetime(1933, 10, 29, 22)))
def test_a_value_comes_back_equal_and_of_the_same_type(value):
    assert identity(carried(value)) == identity(value)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(JSON)
def test_plain_json_is_stored_as_it_is(value):
    assert identity(stored(value)) == identity(value)


def test_a_time_is_the_same_for_a_reader_in_another_zone(move_to):
    move_to("America/New_York")
    # The first of these does not exist in New York.
    naive, local = datetime(2025, 3, 9, 2, 30), datetime(2025, 6, 1, 12, tzinfo=tz.tzlocal())
    data = stored([naive, local])
    move_to("Asia/Tokyo")
    assert [at.isoformat() for at in decode(data)] == [
        naive.isoformat(),
        "2025-06-01T12:00:00-04:00",
    ]


with sqlalchemy.create_engine("sqlite://").connect() as connection:
    ROW = connection.execute(sqlalchemy.text("select 1 as id, x'00ff' as data")).one()
NOW = pendulum.datetime(2025, 1, 31, tz="Europe/Rome")


@pytest.mark.parametrize(
    "value",
    [
        *(Day(2025, 1, 2), NOW.time(), NOW.add(months=1) - NOW, NOW.tzinfo, tz.gettz("Asia/Tokyo")),
        relativedelta.relativedelta(months=1, weekday=relativedelta.MO(-1)),
        *(Colour.RED, Level.LOW, Path("/a b"), range(3), Fraction(1, 3), collections.deque([1], 2)),
        *(collections.Counter("aab"), collections.defaultdict(list, a=[1]), RealDictRow(id=1)),
        *(ROW, ROW._mapping, Range(1, 5, "[]"), Range(empty=True), NumericRange(None, Decimal(2))),
        *(ipaddress.ip_interface("10.0.0.1/8"), ipaddress.ip_network("::/64")),
        *(np.bool_(False), np.int8(-3), np.float64("nan"), np.longdouble("0.1"), np.complex64(1j)),
        *(np.str_("é"), np.bytes_(b"\xff"), np.datetime64("2025-01"), np.timedelta64(5, "ns")),
        *(np.datetime64("NaT", "s"), np.eye(2, dtype="float32"), np.array([[1], None], object)),
        *(
            pd.NaT,
            pd.NA,
            pd.Period("2025Q1"),
            pd.Interval(0, 1.5),
            pd.Timestamp("2025").as_unit("s"),
        ),
        *(pd.Categorical(["a", None]), pd.date_range("2025", periods=2, tz="Asia/Tokyo")),
        {istr("Content-Type"): "text/plain"},
        Shelf([Book(Book(Decimal("1.0")))]),
        *(Crate(Crate((1,))), Converting(3, 100), Model(price="1.50")),
        Loose(anything=(date(2025, 1, 2), Model(price=1)), Renamed=1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_queries_libraries_and_classes_give_comes_back_as_it_was(value):
    assert identity(carried(value)) == identity(value)


def test_a_subclass_keeps_its_attributes():
    stamp = Stamp(2025, 1, 2, tzinfo=UTC)
    stamp.nanosecond = 7
    assert carried(stamp).nanosecond == 7


def test_a_binary_column_of_psycopg2_is_a_memoryview_again():
    view = memoryview(b"\0\xff").cast("c")
    assert (type(carried(view)), carried(view)) == (memoryview, view)


def test_a_row_of_a_class_made_for_one_query_keeps_its_names():
    [row] = pd.DataFrame({"id": [1], "two words": [0.5]}).itertuples()
    assert repr(carried(row)) == repr(row)


FRAME = pd.DataFrame(
    {
        "int": [1, 2],
        "float": [0.1, np.nan],
        "text": ["é", None],
        "objects": pd.Series([[1, 2], {"a": Decimal("1.50")}], dtype=object),
        "ints as objects": pd.Series([1, 2], dtype=object),
        "texts as objects": pd.Series(["a", None], dtype=object),
        "nullable": pd.array([2**62 + 1, None], "Int64"),
        "string": pd.array(["a", None], "string"),
        "category": pd.Categorical(["b", None], ["b", "a"], ordered=True),
        "naive": pd.to_datetime(["2025-01-02", None]).as_unit("s"),
        "zoned": pd.to_datetime(["2025-10-26T00:30Z", None]).tz_convert("Europe/Rome"),
        "span": pd.to_timedelta([1, None]),
        "period": pd.period_range("2025-01", periods=2, freq="M"),
        "bins": pd.cut([1, 5], 2),
        "arrow": pd.array([Decimal("1.50"), None], pd.ArrowDtype(pa.decimal128(5, 2))),
        7: [True, False],
    }
)


@pytest.mark.parametrize(
    "frame",
    [
        *(FRAME, FRAME[:0], FRAME[[]], FRAME[["int", "int"]], pd.DataFrame()),
        FRAME.set_index(["text", "zoned"]),
        FRAME.set_index(pd.date_range("2025", periods=2, freq="W", name="week")),
        FRAME.groupby("int").agg({"float": ["min", "max"]}),
    ],
)
def test_a_data_frame_keeps_its_cells_types_and_labels(frame):
    back = carried(frame)
    pd.testing.assert_frame_equal(back, frame, check_exact=True, check_index_type=True)
    assert identity(back.to_numpy(object).tolist()) == identity(frame.to_numpy(object).tolist())


def test_each_column_of_a_data_frame_is_a_series_again():
    for _, column in FRAME.items():
        pd.testing.assert_series_equal(carried(column), column, check_exact=True)


def local_enum():
    class Local(enum.IntEnum):
        ONE = 1

    return Local.ONE


def cycle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"rows": [1, (2, threading.Lock())]}, r"_thread.lock at value\['rows'\]\[1\]\[1\], <unl"),
        (Book({1: object()}), r"builtins.object at value.pages\[1\]"),
        (local_enum(), "Local.* no other task could find its class"),
        (os.stat("."), r"os.stat_result.* tuple\(\)"),
        (np.ma.array([1], mask=[True]), "MaskedArray.* no way to store its class"),
        (Loose(anything=pydantic.SecretStr("hush"), Renamed=1), "SecretStr at value.anything"),
        (cycle(), "list cannot be sent: it contains itself"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_would_not_come_back_is_refused_by_name(value, message):
    with pytest.raises(TypeError, match=message):
        encode(value)


def test_a_model_keeps_its_private_attributes_and_the_zones_of_its_times():
    order = Order(deliveries=[Delivery(at=datetime(2025, 1, 2, tzinfo=ZoneInfo("Europe/Rome")))])
    assert carried(order).deliveries[0].at.tzinfo == ZoneInfo("Europe/Rome")
    order._attempts = 2
    assert carried(order) == order


def test_no_module_is_imported_and_no_object_built_unless_it_is_allowed():
    data = stored([Day(2025, 1, 2), Level.LOW, Book(1)])
    day, level, book = json.loads(json.dumps(data).replace(__name__, "this"))
    assert identity(decode(day)) == identity(date(2025, 1, 2))
    for envelope in (level, book):
        with pytest.raises(ImportError, match="allowed_deserialization_classes"):
            decode(envelope)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "value",
    [
        *((1, [{2}]), frozenset("a"), Decimal("1.5"), Decimal(7), UUID(int=1), date(2025, 1, 2)),
        *(datetime(2025, 1, 2, 3, tzinfo=UTC), NOW, NOW.date(), timedelta(1, 2), ZoneInfo("UTC")),
        *(np.int64(1), np.float32(0.5), Book((1,)), Model(price="1.50")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_airflows_serialiser_stored_still_loads(value):
    back = decode(json.loads(json.dumps({"in": [serde.serialize(value)]})))["in"][0]
    assert (type(back), back) == (type(value), value)


def test_a_data_frame_that_airflows_serialiser_stored_still_loads():
    frame = pd.DataFrame({"id": [1, 2], "share": [0.5, None]})
    pd.testing.assert_frame_equal(decode(serde.serialize(frame)), frame)
