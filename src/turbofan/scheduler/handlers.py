"""Importing this registers every handler."""

from turbofan.scheduler import (
    backfills,
    catalog,
    clearing,
    edits,
    logs,
    plans,
    pools,
    questions,
    triggering,
    work,
)
from turbofan.scheduler.turn import HANDLERS

__all__ = [
    "HANDLERS",
    "backfills",
    "catalog",
    "clearing",
    "edits",
    "logs",
    "plans",
    "pools",
    "questions",
    "triggering",
    "work",
]
