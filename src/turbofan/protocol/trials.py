"""What `tasks render` and `connections test` ask of a process that has Airflow imported."""

from typing import Any

from msgspec import Struct

from turbofan.core.spec import DagSource, RunSlot
from turbofan.protocol.work import InstanceKey


class Render(Struct, frozen=True, tag=True):
    source: DagSource
    root: str
    key: InstanceKey
    slot: RunSlot
    run_type: str
    conf: dict[str, Any]


class Connect(Struct, frozen=True, tag=True):
    conn_id: str


class Verdict(Struct, frozen=True):
    texts: dict[str, str] = {}
    """Each template field by its name."""
    error: str | None = None
