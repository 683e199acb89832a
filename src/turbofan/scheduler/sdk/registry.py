"""Finds the function that answers a request. A request is a struct with the SDK's name for it.

Such a function takes the transaction, the caller and the request. It asks for other parts of the
scheduler, and says `reads_runs=False`, just as a handler does: see `scheduler/handlers.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from turbofan.core.model import Instance, Run
from turbofan.errors import Invalid
from turbofan.protocol.fields import refuse_unknown
from turbofan.scheduler.handlers import Parts, bind
from turbofan.scheduler.transaction import Transaction
from turbofan.store.tasks.taskdata import Owner

Reply = dict[str, Any] | None
F = TypeVar("F", bound=Callable[..., Reply])

OK: Reply = {"type": "OKResponse", "ok": True}

_OF_CALLER = ("ti_id", "try_number")
"""The SDK names the caller in these fields. The scheduler goes by the attempt that asks."""
_FOR_TESTS = (
    *("FindDag", "FindRuns", "FindRunColumns", "FindInstances", "FindXComs"),
    *("GetPreviousDagRun", "GetPreviousTI", "SetXCom", "SetXComPart"),
)
"""A test prepares its runs and reads their results with these, though it is no caller."""


@dataclass(frozen=True, slots=True)
class Caller:
    """The attempt, trigger or callback behind an SDK request."""

    attempt_id: str
    run: Run
    task_id: str
    map_index: int
    instance: Instance | None
    """`None` for a callback."""


class _Answer(NamedTuple):
    request: type[Struct]
    function: Callable[..., Reply]
    needs_caller: bool
    reads_runs: bool


ANSWERS: dict[str, _Answer] = {}


def answers(
    request: type[Struct], names: tuple[str, ...] = (), *, reads_runs: bool = True
) -> Callable[[F], F]:
    """Register the answer to a request from a task, a trigger or a callback.

    With `names`, the struct stands for several of the SDK's requests.
    """

    def register(function: F) -> F:
        for name in names or (request.__name__,):
            ANSWERS[name] = _Answer(request, function, needs_caller=True, reads_runs=reads_runs)
        return function

    return register


def answers_anyone(request: type[Struct], *, reads_runs: bool = True) -> Callable[[F], F]:
    """Register the answer to a request that a DAG file may also make while it is parsed."""

    def register(function: F) -> F:
        name = request.__name__
        ANSWERS[name] = _Answer(request, function, needs_caller=False, reads_runs=reads_runs)
        return function

    return register


class SdkRequests:
    def __init__(self, parts: Parts) -> None:
        self._answers = {
            name: answer._replace(function=bind(answer.function, parts))
            for name, answer in ANSWERS.items()
        }

    def answer(
        self,
        tx: Transaction,
        caller: Caller | None,
        body: dict[str, Any],
        *,
        of_watcher: bool = False,
    ) -> Reply:
        name = str(body.get("type"))
        if name not in self._answers:
            raise Invalid(
                f"Turbofan does not support the request {name!r}. "
                "See docs/airflow-compatibility.md."
            )
        answer = self._answers[name]
        refuse_unknown(body, (*answer.request.__struct_fields__, *_OF_CALLER))
        try:
            request = msgspec.convert(body, answer.request)
        except msgspec.ValidationError as error:
            raise Invalid(f"Malformed {name}: {error}") from None
        is_from_test = name in _FOR_TESTS and tx.worker and tx.worker.info.has_guest
        if answer.needs_caller and of_watcher:
            if "Asset" not in name and name != "WatcherEvent":
                raise Invalid(f"An asset watcher has no task, so it cannot use {name}.")
        elif answer.needs_caller and caller is None and not is_from_test:
            raise Invalid(
                f"{name} cannot be used while a DAG file is parsed, which may only use Variables "
                "and Connections, and read XComs. Move the call into a task."
            )
        if answer.reads_runs:
            tx.flush()
        return answer.function(tx, caller, request)


def missing(error: str, **detail: Any) -> Reply:
    """The reply from which the SDK makes a default, a `None` or its own exception."""
    return {"type": "ErrorResponse", "error": error, "detail": detail}


def owner_of(caller: Caller) -> Owner:
    """The caller's task instance, as the owner of what it is about to store."""
    if caller.instance is None:
        raise Invalid("A DAG's callback is no task instance, so it has no task state of its own.")
    return Owner(caller.run.id, caller.task_id, caller.map_index)
