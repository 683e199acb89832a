"""What a task instance has stored: XComs, rendered fields and a stream's progress."""

from datetime import datetime
from typing import Any

from turbofan.protocol.streams import StepProgress
from turbofan.protocol.work import STREAM_PREFIX
from turbofan.store.listing import Listing, has_prefix
from turbofan.store.queries.instances import INSTANCE_KEY, OfInstance, instance_fields
from turbofan.store.tables.runs import runs
from turbofan.store.tables.streams import failed_items, stream_progress
from turbofan.store.tables.taskdata import rendered_fields, xcoms
from turbofan.store.tasks.xcom_parts import WHOLE_VALUE


class XComEntry(OfInstance, frozen=True):
    key: str
    created_at: datetime
    logical_date: datetime | None
    run_after: datetime


class XCom(XComEntry, frozen=True):
    value: Any
    """As stored: in the SDK's serde form, or a custom backend's reference."""

    @property
    def refers_to_stream(self) -> bool:
        return isinstance(self.value, dict) and self.value.keys() == {STREAM_PREFIX.rstrip(".")}


class Rendered(OfInstance, frozen=True):
    fields: dict[str, Any]


class ProgressRecord(OfInstance, frozen=True):
    total: int | None
    succeeded: int
    failed: int
    skipped: int
    running: int
    rate: float
    updated_at: datetime
    steps: tuple[StepProgress, ...] | None = None
    shards: int | None = None
    input_size: int | None = None


class FailedItemRecord(OfInstance, frozen=True):
    item: int
    try_number: int
    input: str
    error: str
    step: str | None = None


_XCOM_KEY = (*INSTANCE_KEY, "key")
_USERS_OWN = (~has_prefix(xcoms.c.key, STREAM_PREFIX),)

XCOM_ENTRIES = Listing(
    XComEntry, xcoms.join(runs), instance_fields(xcoms), _XCOM_KEY, always=_USERS_OWN
)
"""Without their values, which can be large."""

XCOMS = Listing(
    XCom,
    xcoms.join(runs),
    instance_fields(xcoms) | {"value": WHOLE_VALUE},
    _XCOM_KEY,
    always=_USERS_OWN,
)

RENDERED = Listing(
    Rendered, rendered_fields.join(runs), instance_fields(rendered_fields), INSTANCE_KEY
)

PROGRESS = Listing(
    ProgressRecord, stream_progress.join(runs), instance_fields(stream_progress), INSTANCE_KEY
)

FAILED_ITEMS = Listing(
    FailedItemRecord,
    failed_items.join(runs),
    instance_fields(failed_items),
    ("run", "task_id", "item", "map_index"),
)
