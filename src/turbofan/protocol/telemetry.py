"""Airflow's metrics and spans, on their way from the scheduler to Airflow's own back ends.

The scheduler never loads Airflow. So it sends what it has measured to a server's worker, which
passes that on to a process of its zygote's. See `bridge.helpers.telemetry`.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from turbofan.protocol.messages import Order


class Metric(Struct, frozen=True, array_like=True):
    kind: Literal["count", "gauge", "seconds"]
    name: str
    value: float = 1
    tags: dict[str, str] = {}


class Traced(Struct, frozen=True, array_like=True):
    """A run, or one try in it. The ids of its trace and its span follow from these fields."""

    dag_id: str
    run_id: str
    run_after: datetime
    clear_number: int
    task_id: str = ""
    map_index: int = -1
    try_number: int = 0


class TraceSpan(Struct, frozen=True, array_like=True):
    of: Traced
    start: datetime
    end: datetime
    state: str
    attributes: dict[str, str] = {}


class Measurements(Order):
    metrics: list[Metric]
    spans: list[TraceSpan]
