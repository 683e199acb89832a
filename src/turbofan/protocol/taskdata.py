"""Edits to what tasks have stored, and to assets, from the API and the web UI."""

from datetime import datetime
from typing import Any, Literal

from turbofan.protocol.messages import Call, Repeatable
from turbofan.protocol.work import InstanceKey


class PutXCom(Call[None]):
    key: InstanceKey
    name: str
    value: Any
    if_exists: Literal["fail", "require"]


class RemoveXCom(Call[None]):
    key: InstanceKey
    name: str


class PutTaskState(Repeatable[None]):
    key: InstanceKey
    name: str
    value: Any
    expires_at: datetime | None


class RemoveTaskState(Repeatable[None]):
    key: InstanceKey
    name: str | None
    """`None` removes every key."""
    all_map_indexes: bool = False
    """Remove every key of every instance of the task."""


class PutAssetState(Repeatable[None]):
    asset_id: int
    name: str
    value: Any


class RemoveAssetState(Repeatable[None]):
    asset_id: int
    name: str | None
    """`None` removes every key."""


class CreateAssetEvent(Call[int]):
    """Replies with the event's id."""

    asset_id: int
    extra: dict[str, Any]


class DropQueuedEvents(Call[int]):
    """Replies with how many there were."""

    dag_id: str | None = None
    asset_id: int | None = None
    before: datetime | None = None
