"""A mapped task fetches its own item. The SDK has each fetch the whole list, in quadratic time."""

import functools
from collections import ChainMap
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

_PICKING = "turbofan.picking"
"""In the context, says that only the length and one item of a resolved list will be used."""


def picking(resolve: Any) -> Any:
    @functools.wraps(resolve)
    def pick(self: Any, context: Any) -> Any:
        return resolve(self, ChainMap({_PICKING: True}, context))

    return pick


def fetching_one_item(resolve: Any) -> Any:
    @functools.wraps(resolve)
    def resolve_lazily(self: Any, context: Any) -> Any:
        if _PICKING in context and _has_one_plain_xcom(self.operator):
            items = _Items(self, context["ti"])
            if items.fetch(context["ti"].map_index):
                return items
        return resolve(self, context)

    return resolve_lazily


def _has_one_plain_xcom(source: Any) -> bool:
    from airflow.sdk.bases.xcom import BaseXCom
    from airflow.sdk.execution_time.xcom import XCom

    # A custom backend may read a stored list as anything.
    return XCom is BaseXCom and not source.is_mapped and not source.get_closest_mapped_task_group()


class _Items(Sequence[Any]):
    def __init__(self, source: Any, ti: Any) -> None:
        self._request = {
            "type": "GetXComElement",
            "dag_id": ti.dag_id,
            "run_id": ti.run_id,
            "task_id": source.operator.task_id,
            "key": source.key,
        }
        self._length = self._index = 0
        self._value: Any = None

    def fetch(self, index: int) -> bool:
        """False if the XCom is no list, or an empty one. An index past the end wraps around."""
        from airflow.sdk.execution_time import task_runner

        comms: Any = task_runner.SUPERVISOR_COMMS
        reply = comms.send(self._request | {"index": index})
        self._length, self._value = reply["length"], reply["value"]
        self._index = index % self._length if self._length else 0
        return bool(self._length)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        from airflow.sdk.execution_time.xcom import XCom

        index = range(self._length)[index]
        if index != self._index:
            self.fetch(index)
        if index >= self._length:
            raise IndexError(f"The output of {self._request['task_id']!r} has become shorter.")
        return XCom.deserialize_value(SimpleNamespace(value=self._value))
