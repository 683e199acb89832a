"""An item, and its calls. A *call* is one step's work on one item.

A stream of one task has one step, so each of its items makes one call.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any

from airflow.sdk import BaseOperator
from msgspec import Struct

from turbofan.stream.storage.blocks import State, StepState
from turbofan.stream.storage.entries import Success
from turbofan.stream.storage.ledger import OpenBlock

RETURN_KEY = "return_value"

Ending = tuple[State, str | None, tuple[str, ...]]
"""The state of an item or a call, its entry, and the keys of the XComs in that."""

Wait = Coroutine[Any, Any, Any]
Routine = Generator[Wait, Any, Any]
"""Code that runs on threads and yields what the event loop should wait for in between."""


@dataclass(slots=True)
class Track:
    """How far an item has come in a pipeline. Each field has a value for each step."""

    states: bytearray
    tries: list[int]
    """Those that have ended."""
    max_tries: list[int]
    entries: list[str | None]
    keys: list[tuple[str, ...]]

    def encode(self) -> list[Any]:
        return [list(self.states), self.tries, self.max_tries, self.entries, self.keys]

    @classmethod
    def decode(cls, fields: list[Any]) -> Track:
        states, tries, max_tries, entries, keys = fields
        return cls(bytearray(states), tries, max_tries, entries, list(map(tuple, keys)))

    def success(self, step: int) -> Success | None:
        entry = self.entries[step]
        return Success.decode(entry) if entry and self.states[step] == _SUCCEEDED else None


_SUCCEEDED = int(StepState.SUCCEEDED)


class Item(Struct, eq=False):
    owner: OpenBlock
    offset: int
    index: int
    arguments: dict[str, Any]
    digest: bytes
    size: int
    error: BaseException | None = None
    """Raised while its arguments were computed."""
    ending: Ending | None = None
    steps: bytes = b""
    """These two are set for an item that need not run."""
    earlier: tuple[State, str] | None = None
    """The state and the entry with which an earlier process left it unfinished."""
    track: Track | None = None


class StepCall(Struct, eq=False):
    item: Item
    step: int
    started_at: float
    variables: Context
    routine: Routine | None = None
    ending: Ending | None = None
    """Set by its routine."""
    deadline: float | None = None
    operator: BaseOperator | None = None
    contexts: list[Any] | None = None
    make_context: Callable[[], Any] | None = None
    xcoms: dict[str, Any] | None = None
    unfinished_lines: dict[str, str] | None = None
    waiting: asyncio.Task[None] | None = None
    reply: Any = None
    raised: BaseException | None = None
    """This or `reply` is what came of its last wait."""
    trigger_errors: tuple[BaseException, ...] = ()
    """What its last trigger raised or had caught. The operator hears only a message."""
    given_up_at: float | None = None
    """When it timed out or was cancelled. Whatever it does from then on is ignored."""

    def release(self) -> None:
        """Free what its operator holds, now and not at some later garbage collection.

        Operators leave their connections for the end of the process to close, and the next item
        must not find them still counted against a server's limit.
        """
        if self.given_up_at is None:  # or its `on_kill` may still need them
            if (operator := self.operator) is not None:
                self.operator = None
                vars(operator).clear()
            self.make_context = self.contexts = None


CURRENT: ContextVar[StepCall | None] = ContextVar("stream_call", default=None)


def current_contexts() -> list[Any] | None:
    """The running call's stack for `get_current_context()`."""
    call = CURRENT.get()
    if call is None:
        return None
    if call.contexts is None and call.make_context:
        call.contexts = [call.make_context()]
    return call.contexts
