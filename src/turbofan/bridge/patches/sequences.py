"""A loop over the results of a map reads them in batches. The SDK asks for each by itself."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from turbofan.bridge.patches.hooks import after_import

MAX_BATCH = 1024


def apply() -> None:
    after_import("airflow.sdk.execution_time.lazy_sequence", _patch)


def _patch(module: Any) -> None:
    module.LazyXComSequence.__iter__ = _in_batches


def _in_batches(sequence: Any) -> Iterator[Any]:
    """The scheduler cuts a batch of large values short, and the next is at most twice as long."""
    from airflow.sdk.execution_time import task_runner, xcom

    source = sequence._xcom_arg
    request = {
        "type": "GetXComBatch",
        "dag_id": source.operator.dag_id,
        "run_id": sequence._ti.run_id,
        "task_id": source.operator.task_id,
        "key": source.key,
    }
    comms: Any = task_runner.SUPERVISOR_COMMS
    offset, limit = 0, 2
    while values := comms.send(request | {"offset": offset, "limit": limit})["values"]:
        for value in values:
            yield xcom.XCom.deserialize_value(SimpleNamespace(value=value))
        offset += len(values)
        limit = min(2 * len(values), MAX_BATCH)
