"""A cache of recent XComs, so that a task's input is found without a query."""

from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import msgspec
from sqlalchemy import Connection

from turbofan.store.tasks.taskdata import Owner, xcom_indexes, xcom_text

MAX_SEQUENCES = 256
MAX_LISTS = 16
MAX_SMALL_VALUES = 1024
SMALL_BYTES = 4096

T = TypeVar("T")
Name = tuple[int, str, str]
"""A run, a task and an XCom's key."""

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Recent(OrderedDict[Name, T], Generic[T]):
    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most

    def find(self, name: Name, load: Callable[[], T]) -> T:
        if name in self:
            self.move_to_end(name)
        else:
            self.put(name, load())
        return self[name]

    def put(self, name: Name, value: T) -> None:
        self[name] = value
        if len(self) > self._most:
            self.popitem(last=False)


class XComCache:
    """A cache, which is right as long as every write of an XCom goes through the scheduler."""

    def __init__(self) -> None:
        self._indexes = _Recent[Sequence[int]](MAX_SEQUENCES)
        self._lists = _Recent[list[msgspec.Raw]](MAX_LISTS)
        self._small = _Recent[msgspec.Raw](MAX_SMALL_VALUES)

    def indexes(self, connection: Connection, run: int, task_id: str, key: str) -> Sequence[int]:
        """The map indexes that have this XCom."""
        name = (run, task_id, key)
        return self._indexes.find(name, lambda: array("i", xcom_indexes(connection, *name)))

    def elements(
        self, connection: Connection, run: int, task_id: str, key: str
    ) -> list[msgspec.Raw]:
        """The JSON of each element of an unmapped task's XCom. Empty unless that is a list."""

        def load() -> list[msgspec.Raw]:
            text = xcom_text(connection, Owner(run, task_id, -1), key)
            return _split(text) if text and text.startswith("[") else []

        return self._lists.find((run, task_id, key), load)

    def remember(self, name: Name, value: msgspec.Raw) -> None:
        """Take note of an unmapped task's XCom, which has just been stored."""
        if len(value) <= SMALL_BYTES:
            self._small.put(name, value)

    def known_value(self, name: Name) -> msgspec.Raw | None:
        return self._small.get(name)

    def known_elements(self, name: Name) -> list[msgspec.Raw]:
        return self._lists.get(name, [])

    def forget(self, run: int, task_id: str, key: str) -> None:
        for cache in (self._indexes, self._lists, self._small):
            cache.pop((run, task_id, key), None)

    def forget_run(self, run: int) -> None:
        for cache in (self._indexes, self._lists, self._small):
            for name in [name for name in cache if name[0] == run]:
                del cache[name]
