import functools
import logging
import queue
import threading
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pydantic
import pytest
import sqlalchemy
from airflow.sdk import DAG

from turbofan.stream.copies import fresh


class Client:
    def __init__(self, part=None):
        self.part, self.seen = part, []

    def __call__(self, n):
        self.seen.append(n)
        return len(self.seen)


class ClosingClient(Client):
    def __del__(self):
        getattr(self.part, "close", int)()


@dataclass(frozen=True, slots=True)
class Slotted:
    part: Any
    seen: list


class Model(pydantic.BaseModel):
    part: Any
    seen: list


@pytest.mark.parametrize(
    "wrap",
    [lambda c: c, lambda c: c.__call__, functools.partial],
    ids=["object", "method", "partial"],
)
def test_a_callable_keeps_nothing_from_one_copy_to_the_next(wrap):
    counter = wrap(Client())
    assert [fresh(counter)(n) for n in range(3)] == [1, 1, 1]


@pytest.mark.parametrize(
    "make",
    [Client, ClosingClient, lambda part: Slotted(part, []), lambda part: Model(part=part, seen=[])],
)
def test_only_the_lock_in_an_object_is_shared(make):
    original = make(threading.Lock())
    copied = fresh(Client(OrderedDict(inner=original))).part["inner"]
    copied.seen.append(1)
    assert (type(copied), original.seen) == (type(original), [])
    assert copied.part is original.part


@pytest.mark.parametrize(
    "part",
    [
        *(threading.Semaphore(2), threading.Event(), queue.LifoQueue(), logging.getLogger("x")),
        *(sqlalchemy.create_engine("sqlite://"), DAG("shared"), pytest, Client, len, fresh),
        (n for n in range(3)),
    ],
    ids=lambda part: type(part).__name__,
)
def test_what_stands_between_threads_or_is_global_is_shared_whole(part):
    original = Client(part)
    copied = fresh(original)
    assert copied.part is part
    assert copied.seen is not original.seen


def test_no_copy_closes_a_file_that_all_items_share(tmp_path):
    original = ClosingClient((tmp_path / "out").open("w"))
    fresh(original)
    assert not original.part.closed


def test_cycles_and_shared_parts_keep_their_shape():
    client = Client(threading.RLock())
    client.seen.append(client)
    copied = fresh({"client": client, "call": client.__call__})
    assert copied["client"].seen[0] is copied["client"] is copied["call"].__self__ is not client


def test_ordinary_values_are_equal_to_their_copies():
    values = [defaultdict(list, a=[1]), deque([[1]], 3), {(1, 2)}, bytearray(b"x"), range(3)]
    values += [Decimal("1.50"), datetime.now(UTC)]
    copied = fresh(Client([*values, np.arange(3)])).part
    assert repr(copied) == repr([*values, np.arange(3)])
    assert copied[0]["a"] is not values[0]["a"]
