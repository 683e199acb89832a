"""Registering the function that handles each kind of message.

A handler takes the transaction and its message. It names the other parts of the scheduler that it
needs as keyword-only parameters, and is given each by its type:

    @handles(DeletePool)
    def delete_pool(tx: Transaction, command: DeletePool, *, pools: Pools) -> None: ...

The core's changes are written before a handler is called, so its queries see all earlier messages.
The few handlers on the path of every task or run say `reads_runs=False`, so that their changes are
written in one batch. If such a handler reads a run's or an instance's row after all, the changes
are written just before that query (see `transaction.py`).
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from turbofan.protocol.messages import Call

F = TypeVar("F", bound=Callable[..., Any])
Parts = Mapping[type, object]


class MessageHandler(NamedTuple):
    function: Callable[..., Any]
    read_only: bool
    """It changes nothing that the UI shows, so the store's revision stays as it is."""
    reads_runs: bool


_HANDLERS: dict[type[Call[Any]], MessageHandler] = {}


def handles(
    kind: type[Call[Any]], *, read_only: bool = False, reads_runs: bool = True
) -> Callable[[F], F]:
    """Register a handler. One that raises a `TurbofanError` must not have changed anything."""

    def register(function: F) -> F:
        _HANDLERS[kind] = MessageHandler(function, read_only, reads_runs)
        return function

    return register


def bind_handlers(parts: Parts) -> dict[type[Call[Any]], MessageHandler]:
    return {
        kind: handler._replace(function=bind(handler.function, parts))
        for kind, handler in _HANDLERS.items()
    }


def bind(function: Callable[..., Any], parts: Parts) -> Callable[..., Any]:
    """Give a function the parts that it asks for."""
    return partial(function, **{name: parts[kind] for name, kind in _needs(function).items()})


@cache
def _needs(function: Callable[..., Any]) -> dict[str, type]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    return {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
