"""A loop over the results of a map reads them in batches. The SDK asks for each by itself."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from turbofan.bridge import sdk

MAX_BATCH = 1024


def in_batches(_: Any) -> Any:
    return _iterate


def _iterate(sequence: Any) -> Iterator[Any]:
    """The scheduler cuts a batch of large values short, and the next is at most twice as long."""
    from airflow.sdk.execution_time import task_runner, xcom

    source, ti = sdk.source_and_reader(sequence)
    request = {
        "type": "GetXComBatch",
        "dag_id": source.operator.dag_id,
        "run_id": ti.run_id,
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
