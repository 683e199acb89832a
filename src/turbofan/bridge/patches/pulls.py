"""`xcom_pull`, with a result whose shape does not depend on how much happens to be stored.

The SDK gives a list unless it finds exactly one value. So a map of one gives a bare value, and
`include_prior_dates` a bare value at first and then a list of the whole history. Here the scheduler
picks the run and says whether the task is mapped.
"""

import asyncio
import functools
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from airflow.sdk.execution_time import task_runner, xcom

from turbofan.bridge import sdk
from turbofan.bridge.patches import stream

_UNSET = sdk.NOTSET


def of_one_run(pull: Any) -> Any:
    @functools.wraps(pull)
    def xcom_pull(
        self: Any,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = "return_value",
        include_prior_dates: bool = False,
        *,
        map_indexes: Any = _UNSET,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        query = {
            "dag_id": self.dag_id if dag_id is None else dag_id,
            "run_id": self.run_id if run_id is None else run_id,
            "key": key,
            "include_prior_dates": include_prior_dates,
        }
        if task_ids is None:
            task_ids = self.task_id
            if not sdk.is_arg_set(map_indexes) and self.map_index not in (None, -1):
                map_indexes = self.map_index
        is_one_task = isinstance(task_ids, str)
        queries = [query | {"task_id": each} for each in ([task_ids] if is_one_task else task_ids)]
        task = getattr(self, "task", None)  # An instance that was read from the store has none.
        for each in queries:
            _refuse_step(getattr(task, "dag", None), each)
        if not sdk.is_arg_set(map_indexes):
            if is_one_task:
                return _whole(queries[0], default)
            return [value for each in queries for value in _flat(each, default)]
        is_one_index = map_indexes is None or isinstance(map_indexes, int)
        indexes = [map_indexes] if is_one_index else list(map_indexes)
        values = [value for each in queries for value in _at(each, indexes, default)]
        return values[0] if is_one_task and is_one_index else values

    return xcom_pull


def on_a_thread(pull: Any) -> Any:
    @functools.wraps(pull)
    async def axcom_pull(self: Any, *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(self.xcom_pull, *args, **kwargs)

    return axcom_pull


def _refuse_step(dag: Any, query: dict[str, Any]) -> None:
    """In a mapped group the pull would give the task's results, so `None` would be a wrong one."""
    task_id = query["task_id"]
    if dag is None or query["dag_id"] != dag.dag_id or task_id in dag.task_dict:
        return
    for task in dag.tasks:
        if any(step.task_id == task_id for step in getattr(task, "stream_steps", {}).values()):
            raise ValueError(
                f"Task {task_id!r} is a step of the stream {task.task_id!r}, so it has no XComs of "
                "its own. Return its output from the group's function, and pull the stream's."
            )


def _fetch(query: dict[str, Any]) -> tuple[list[Any], bool]:
    """The values of all of a task's instances, and whether they are the results of a map."""
    comms: Any = task_runner.SUPERVISOR_COMMS
    reply = comms.send(query | {"type": "GetXComsOfTask"})
    values = [xcom.XCom.deserialize_value(SimpleNamespace(value=each)) for each in reply["values"]]
    joined = stream.join_shards(values)
    return joined, reply["is_mapped"] and joined is values


def _whole(query: dict[str, Any], default: Any) -> Any:
    values, is_mapped = _fetch(query)
    if values:
        return values if is_mapped else values[0]
    return [] if is_mapped and (default is None or not sdk.is_arg_set(default)) else default


def _flat(query: dict[str, Any], default: Any) -> list[Any]:
    values, is_mapped = _fetch(query)
    return values if values or is_mapped else [default]


def _at(query: dict[str, Any], indexes: list[Any], default: Any) -> list[Any]:
    """An index names an instance, or an item if the task is a stream outside any mapped group."""
    values = []
    may_be_stream = True
    for index in indexes:
        value = xcom.XCom.get_one(**query, map_index=index)
        if may_be_stream and index is not None and index >= 0 and _is_none_or_shard(value):
            may_be_stream = False
            found, is_mapped = _fetch(query | {"only_of_stream": True})
            if found and not is_mapped and hasattr(found[0], "of_item"):
                return [found[0].of_item(each, default) for each in indexes]
        values.append(default if value is None else value)
    return values


def _is_none_or_shard(value: Any) -> bool:
    values = [value]
    return value is None or stream.join_shards(values) is not values
