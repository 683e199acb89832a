"""The tasks that make a stream's input."""

from typing import Any

from airflow.sdk import XComArg
from airflow.sdk.definitions.xcom_arg import MapXComArg, PlainXComArg

from turbofan.stream.inputs.batches import BatchXComArg
from turbofan.stream.inputs.sources import Source
from turbofan.stream.storage import generators


def of(source: Source) -> list[Any]:
    return [task for task, _ in XComArg.iter_xcom_references(source.values)]


def stores_as_it_goes(task: Any) -> bool:
    return _is_stream(task) or generators.stores_yields(task)


def followed(source: Source) -> Any:
    """The task whose results an eager stream would read as they come, or `None`."""
    value = source.values[0]
    while isinstance(value, MapXComArg | BatchXComArg):
        value = value.arg
    return value.operator if isinstance(value, PlainXComArg) else None


def may_move(source: Source) -> bool:
    """Whether a retry of an earlier stream's failed items could give these items other indexes."""
    return any(
        may_move(task.source)
        if _is_stream(task)
        else any(map(_is_stream, task.get_flat_relatives(upstream=True)))
        for task in of(source)
    )


def _is_stream(task: Any) -> bool:
    return hasattr(task, "stream_options")
