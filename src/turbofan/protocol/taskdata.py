"""Edits to what tasks have stored, and to assets, from the API and the web UI."""

from datetime import datetime
from typing import Any, Literal

from turbofan.protocol.messages import Change, RepeatableChange
from turbofan.protocol.work import InstanceKey


class PutXCom(Change[None]):
    key: InstanceKey
    name: str
    value: Any
    if_exists: Literal["fail", "require"]


class RemoveXCom(Change[None]):
    key: InstanceKey
    name: str


class PutTaskState(RepeatableChange[None]):
    key: InstanceKey
    name: str
    value: Any
    expires_at: datetime | None


class RemoveTaskState(RepeatableChange[None]):
    key: InstanceKey
    name: str | None
    """`None` removes every key."""
    all_map_indexes: bool = False
    """Remove every key of every instance of the task."""


class PutAssetState(RepeatableChange[None]):
    asset_id: int
    name: str
    value: Any


class RemoveAssetState(RepeatableChange[None]):
    asset_id: int
    name: str | None
    """`None` removes every key."""


class CreateAssetEvent(Change[int]):
    """Replies with the event's id."""

    asset_id: int
    extra: dict[str, Any]


class DropQueuedEvents(Change[int]):
    """Replies with how many there were."""

    dag_id: str | None = None
    asset_id: int | None = None
    before: datetime | None = None
