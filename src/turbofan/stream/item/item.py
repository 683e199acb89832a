"""One item, from the moment it is read until its lane is free again."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any

from turbofan.stream.storage.blocks import State
from turbofan.stream.storage.ledger import OpenBlock

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator

Ending = tuple[State, str | None, tuple[str, ...]]
"""An item's state, its entry, and the keys of the XComs in that."""

Wait = Coroutine[Any, Any, Any]
Steps = Generator[Wait, Any, Any]
"""Code that runs on threads and yields what the event loop should wait for in between."""


class Item:
    # Most items never set these, and the class's values cost them nothing.
    error: BaseException | None = None
    """Raised while its arguments were computed."""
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
    given_up_at: float | None = None
    """When it timed out or was cancelled. Whatever it does from then on is ignored."""

    steps: Steps
    variables: Context

    def __init__(
        self, owner: OpenBlock, offset: int, arguments: dict[str, Any], digest: bytes, size: int
    ) -> None:
        self.owner = owner
        self.offset = offset
        self.index = owner.indexes[offset]
        self.arguments = arguments
        self.digest = digest
        self.size = size

    def release(self) -> None:
        """Free what its operator holds, now and not at some later garbage collection.

        Operators leave their connections for the end of the process to close, and the next item
        must not find them still counted against a server's limit.
        """
        if self.given_up_at is None:  # or its `on_kill` may still need them
            operator, self.operator = self.operator, None
            if operator is not None:
                vars(operator).clear()
            self.make_context = self.contexts = None


CURRENT: ContextVar[Item | None] = ContextVar("stream_item", default=None)


def current_contexts() -> list[Any] | None:
    """The running item's stack for `get_current_context()`."""
    item = CURRENT.get()
    if item is None:
        return None
    if item.contexts is None and item.make_context:
        item.contexts = [item.make_context()]
    return item.contexts
