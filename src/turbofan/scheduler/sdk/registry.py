"""Finds the function that answers a request. A request is a struct with the SDK's name for it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from turbofan.errors import Invalid
from turbofan.scheduler.turn import Caller, Turn
from turbofan.store.tasks.taskdata import Owner

Reply = dict[str, Any] | None
R = TypeVar("R", bound=Struct)
Answerer = Callable[[Turn, Caller, R], Reply]
OpenAnswerer = Callable[[Turn, Caller | None, R], Reply]

OK: Reply = {"type": "OKResponse", "ok": True}


class _Entry(NamedTuple):
    request: type[Struct]
    function: Callable[..., Reply]
    needs_caller: bool


ANSWERS: dict[str, _Entry] = {}


def answers(request: type[R], names: tuple[str, ...] = ()) -> Callable[[Answerer[R]], Answerer[R]]:
    """Register the answer to a request from a task, a trigger or a callback.

    With `names`, the struct stands for several of the SDK's requests.
    """

    def register(function: Answerer[R]) -> Answerer[R]:
        for name in names or (request.__name__,):
            ANSWERS[name] = _Entry(request, function, needs_caller=True)
        return function

    return register


def answers_anyone(request: type[R]) -> Callable[[OpenAnswerer[R]], OpenAnswerer[R]]:
    """Register the answer to a request that a DAG file may also make while it is parsed."""

    def register(function: OpenAnswerer[R]) -> OpenAnswerer[R]:
        ANSWERS[request.__name__] = _Entry(request, function, needs_caller=False)
        return function

    return register


def answer(turn: Turn, caller: Caller | None, body: dict[str, Any]) -> Reply:
    name = str(body.get("type"))
    if name not in ANSWERS:
        raise Invalid(
            f"Turbofan does not support the request {name!r}. See docs/airflow-compatibility.md."
        )
    entry = ANSWERS[name]
    try:
        request = msgspec.convert(body, entry.request)
    except msgspec.ValidationError as error:
        raise Invalid(f"Malformed {name}: {error}") from None
    if entry.needs_caller and caller is None:
        raise Invalid(
            f"{name} cannot be used while a DAG file is parsed, which may only use Variables "
            "and Connections, and read XComs. Move the call into a task."
        )
    return entry.function(turn, caller, request)


def missing(error: str, **detail: Any) -> Reply:
    """The reply from which the SDK makes a default, a `None` or its own exception."""
    return {"type": "ErrorResponse", "error": error, "detail": detail}


def owner_of(caller: Caller) -> Owner:
    """The caller's task instance, as the owner of what it is about to store."""
    if caller.instance is None:
        raise Invalid("A DAG's callback is no task instance, so it has no task state of its own.")
    return Owner(caller.run.id, caller.task_id, caller.map_index)
