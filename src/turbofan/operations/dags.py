"""Pausing, backfilling and deleting DAGs."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from turbofan.operations.actor import Actor
from turbofan.protocol.commands import (
    BackfillPlan,
    ControlBackfill,
    CreateBackfill,
    DeleteDag,
    SetPaused,
)
from turbofan.store.access.users import Role


def set_paused(actor: Actor, dag_ids: Sequence[str], is_paused: bool) -> None:
    actor.send(SetPaused(tuple(dag_ids), is_paused))


def delete(actor: Actor, dag_id: str) -> None:
    actor.send(DeleteDag(dag_id), Role.ADMIN)


def create_backfill(actor: Actor, backfill: CreateBackfill) -> BackfillPlan:
    return actor.send(replace(backfill, user=actor.name))


def control_backfill(
    actor: Actor, backfill_id: int, action: Literal["pause", "unpause", "cancel"]
) -> None:
    actor.send(ControlBackfill(backfill_id, action))
