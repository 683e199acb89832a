"""Which map indexes have an XCom, so that the n-th value of a wide map is found without a scan."""

from array import array
from collections import OrderedDict
from collections.abc import Sequence

from sqlalchemy import Connection

from turbofan.store.taskdata import xcom_indexes

MAX_SEQUENCES = 256


class Sequences:
    """A cache, which is right as long as every write of an XCom goes through the scheduler."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[tuple[int, str, str], Sequence[int]] = OrderedDict()

    def indexes(self, connection: Connection, run: int, task_id: str, key: str) -> Sequence[int]:
        name = (run, task_id, key)
        if name in self._indexes:
            self._indexes.move_to_end(name)
        else:
            self._indexes[name] = array("i", xcom_indexes(connection, *name))
            if len(self._indexes) > MAX_SEQUENCES:
                self._indexes.popitem(last=False)
        return self._indexes[name]

    def forget(self, run: int, task_id: str, key: str) -> None:
        self._indexes.pop((run, task_id, key), None)

    def forget_run(self, run: int) -> None:
        for name in [name for name in self._indexes if name[0] == run]:
            del self._indexes[name]
