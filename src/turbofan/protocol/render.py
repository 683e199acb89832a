"""What `turbofan tasks render` asks of a process that has Airflow imported."""

from typing import Any

from msgspec import Struct

from turbofan.core.spec import DagSource, RunSlot
from turbofan.protocol.work import InstanceKey


class Render(Struct, frozen=True):
    source: DagSource
    root: str
    key: InstanceKey
    slot: RunSlot
    run_type: str
    conf: dict[str, Any]


class Rendered(Struct, frozen=True):
    fields: dict[str, str] = {}
    """Not yet masked."""
    error: str | None = None
